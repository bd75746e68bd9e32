"""Kernels and subspace methods. Each method takes a Gram matrix and labels, and returns coefficients.

Eigenproblems go through NumPy, even where SciPy has a faster driver. SciPy's LAPACK calls hold the GIL, so the server
would stop answering during a fit: for 0.7 s in one generalised problem with 1,500 Nyström centres.
"""
