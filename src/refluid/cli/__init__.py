"""The `refluid` command."""

import sys

from refluid.cli.run import run, split_options


def main() -> None:
    """Run the command that `sys.argv` spells."""
    # Typer takes longer to import than many scripts take to run, so a well-formed `run` skips it.
    if sys.argv[1:2] == ["run"] and (parts := split_options(sys.argv[2:])):
        options, program = parts
        run(
            program,
            *(f"--{name}" in options for name in ("keep-paddle", "legacy", "cpu", "explain")),
        )
    else:
        from refluid.cli.commands import app

        app(prog_name="refluid")
