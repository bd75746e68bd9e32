"""Bring a face to a standard position."""
