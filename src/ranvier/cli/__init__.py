"""The `ranvier` command."""

from ranvier.cli.app import main

__all__ = ["main"]
