"""Zips: of pictures to enrol, and of whole galleries."""
