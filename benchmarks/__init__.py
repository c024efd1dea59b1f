"""Measurements of accuracy, speed and memory. Run them from a checkout."""
