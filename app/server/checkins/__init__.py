"""The check-in log, its webhook, doors and their misses, and the photo check's statistics."""
