"""Make a gallery agree with a member list: read the list, plan the changes, and apply the changes that are safe."""
