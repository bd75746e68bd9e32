"""Measure recognition methods on labelled images, with the server's own enrolment, training and matching code.

An evaluation passes through these modules in order. `methods` parses what is compared, `dataset` reads the images,
`protocols` splits them, and `runs` tests each method on each split. `results` holds the answers and computes the
metrics, which `reports` and `charts` present. `library` and `cli/evaluate.py` are the two ways in.
"""
