"""The database, the galleries cached in memory, the write path and backups."""
