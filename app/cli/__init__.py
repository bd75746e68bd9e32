"""The `kernelface` command."""
