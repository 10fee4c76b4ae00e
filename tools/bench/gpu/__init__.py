"""What `tools/check-gpu` runs. It needs no package but PyTorch and Transformers."""
