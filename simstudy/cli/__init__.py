"""The command line."""

from simstudy.cli.commands import main

__all__ = ["main"]
