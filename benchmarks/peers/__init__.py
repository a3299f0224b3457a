"""Other libraries as contestants. A `prepare(workload)` gives a `Contestant`, or None for what it cannot train."""
