"""The command line: arguments in, text or JSON out. It renders, and never decides."""

from autoep.cli.commands import main

__all__ = ["main"]
