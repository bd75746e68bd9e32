"""Data sets, protocols, metrics and reports. Trains with the same code as the server."""
