"""Turn a face or an ear into vectors."""
