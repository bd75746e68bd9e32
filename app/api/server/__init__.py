"""What surrounds every request: connections, limits, threads, logs and metrics."""
