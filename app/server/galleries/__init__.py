"""A gallery's settings, model, keys, audit trail, export and import."""
