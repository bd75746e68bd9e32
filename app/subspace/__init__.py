"""Kernels, and one file per method: a Gram matrix and labels in, coefficients out.

Eigenproblems go through NumPy, even where SciPy has a quicker driver. SciPy's LAPACK calls hold the interpreter's
lock, so the server would answer nothing meanwhile: for 0.7 s in one generalised problem of 1,500 Nyström centres.
"""
