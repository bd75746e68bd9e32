"""CompreFace 1.2's HTTP API, translated onto our own use cases. docs/compreface.md lists the differences."""
