"""One file for each method: its parameters, its fit and its tuning grid. The mathematics is in `subspace`."""
