"""Identify, verify and compare faces, in pictures and in a camera's frames."""
