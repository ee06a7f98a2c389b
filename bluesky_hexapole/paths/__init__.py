"""Field paths as plain values that know nothing of hardware."""
