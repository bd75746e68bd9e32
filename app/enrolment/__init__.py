"""Decide which pictures join a gallery, and under which names."""
