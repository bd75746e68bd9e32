"""Decode uploads, find faces and frame them."""
