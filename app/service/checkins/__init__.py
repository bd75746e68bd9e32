"""The check-in log: record visits, read and follow them, post them to a webhook, and erase the old ones."""
