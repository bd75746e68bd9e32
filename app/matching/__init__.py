"""Fit a model to a gallery, calibrate it, and search it."""
