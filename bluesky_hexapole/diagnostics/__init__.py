"""Identification, the wiring test and drift diagnosis, on arrays."""
