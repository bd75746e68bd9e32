"""A gallery's committed state: how it is read, changed and repaired."""
