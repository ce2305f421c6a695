"""Models: parameters, and how they become a Machine."""
