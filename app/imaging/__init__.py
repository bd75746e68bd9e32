"""Decode images, then detect, align and assess faces."""
