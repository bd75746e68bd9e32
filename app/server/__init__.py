"""The HTTP service. Each feature's routes, schemas, use cases and queries share a folder."""
