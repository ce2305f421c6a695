"""What makes CUDA fast: graphs of launches, and a sweep in Triton. Only `sweep` imports Triton."""
