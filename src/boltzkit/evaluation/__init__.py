"""Evaluation: likelihoods of data, and the held-out curve."""
