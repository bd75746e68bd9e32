"""Descriptors, recipes, model fitting, threshold calibration and search."""
