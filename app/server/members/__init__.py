"""Keep a gallery in step with a membership system's list."""
