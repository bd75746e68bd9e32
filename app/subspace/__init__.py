"""Kernels, and one file per method: a Gram matrix and labels in, coefficients out."""
