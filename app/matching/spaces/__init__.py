"""The spaces in which a model measures distances, and how each is fitted."""
