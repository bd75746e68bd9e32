"""Frames in, visits out: follow each face, pool its frames into one template, and decide on that."""
