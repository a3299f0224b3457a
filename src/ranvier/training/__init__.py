"""The one training loop, with its validation, stopping and callbacks."""
