"""Decode a picture into pixels, and move those about."""
