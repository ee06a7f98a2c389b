"""The hardware boundary: the `Driver` protocol and its implementations."""
