"""A gallery as a zip: the one format of the server's exports and the library's saved files."""
