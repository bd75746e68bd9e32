"""What a gallery's owner should look at."""
