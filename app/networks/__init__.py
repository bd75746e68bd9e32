"""The networks' files, their download, and the runtime that runs them."""
