"""The public `Recogniser`, over a gallery in memory."""
