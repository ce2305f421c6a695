"""Estimators: they check input, choose defaults, call down and convert back."""
