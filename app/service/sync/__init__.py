"""Make a gallery agree with a member list."""
