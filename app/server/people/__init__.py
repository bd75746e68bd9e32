"""Enrol, edit, merge and erase people and their images."""
