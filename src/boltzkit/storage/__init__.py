"""Storage: model files, and the sources that training draws its batches from."""
