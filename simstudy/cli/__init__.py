"""The command line."""

from simstudy.cli.interrupt import INTERRUPTED, exit_quietly_at_ctrl_c

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> None:
    """Run a command. The imports come after the handler for Ctrl-C, since they take a while."""
    exit_quietly_at_ctrl_c()
    try:
        from simstudy import patches
        from simstudy.cli.commands import app

        patches.prepare_output()
        patches.collect_garbage_rarely()
        app(arguments, prog_name="simstudy")
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
