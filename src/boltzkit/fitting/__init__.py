"""A whole fit: its stages, its curve, its checkpoints and its progress bar."""
