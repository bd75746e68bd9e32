"""Use cases. They own the transactions: one write path and one read path."""
