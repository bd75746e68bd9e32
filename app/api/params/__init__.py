"""What requests carry: forms, options and cursors."""
