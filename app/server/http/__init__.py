"""What every route needs: errors, API keys, limits, worker threads, forms and metrics."""
