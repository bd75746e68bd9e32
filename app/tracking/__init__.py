"""Follow faces through a camera's frames, and decide each visit."""
