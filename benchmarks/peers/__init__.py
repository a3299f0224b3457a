"""Other libraries as contestants. Each `run` gives a `Result`, or None for what it cannot train."""
