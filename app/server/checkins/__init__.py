"""The check-in log, its webhook and the photo check's statistics."""
