"""Measure recognition methods on labelled images, with the server's own enrolment, training and matching code.

An evaluation passes through these modules in order: `dataset` reads the images, `protocols` splits them, `runs` tests
one method on one split, and `comparison` gathers the runs into an `Evaluation`. `tables`, `charts` and `reports`
present that one object.
"""
