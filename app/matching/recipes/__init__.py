"""The methods that a gallery can choose, with their parameters."""
