"""The routes of CompreFace's API, for its existing clients."""
