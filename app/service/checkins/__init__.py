"""The check-in log: record visits, read and follow them, post them to a webhook, and erase the old ones."""

from .keeping import MAX_KEEP_DAYS, prune, restore

__all__ = ["MAX_KEEP_DAYS", "prune", "restore"]
