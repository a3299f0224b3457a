"""Runs forward passes, backward passes and updates. docs/architecture.md follows one batch through it."""
