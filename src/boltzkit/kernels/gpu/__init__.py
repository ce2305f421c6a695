"""What makes CUDA fast: graphs of launches, and kernels in Triton, imported on first use."""
