"""Recipes, training, matching and rejection: arrays and labels in, decisions out."""
