"""Turn a framed face or ear into a vector."""
