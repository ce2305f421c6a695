"""Learning: rules that turn batches into gradients, the optimiser, and the one training loop."""
