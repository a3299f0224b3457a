"""Feed-forward neural networks, trained at the limit of the processor."""
