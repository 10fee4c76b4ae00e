"""What `just bench-card` runs: all that needs an NVIDIA card."""
