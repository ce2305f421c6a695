"""Inference: functions over a Machine."""
