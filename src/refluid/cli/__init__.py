"""The `refluid` command."""

import sys

from refluid.cli.run import run, split_options


def main() -> None:
    """Run the command that `sys.argv` spells."""
    # Typer takes longer to import than many scripts take to run, so a well-formed `run` skips it.
    if sys.argv[1:2] == ["run"] and (parts := split_options(sys.argv[2:])):
        options, program = parts
        flags = (f"--{name}" in options for name in ("keep-paddle", "legacy", "cpu", "explain"))
        keep_paddle, legacy, cpu, explain = flags
        values = dict(option.split("=") for option in options if "=" in option)
        run(program, keep_paddle, legacy, cpu, explain, values.get("--precision"))
    else:
        from refluid.cli.commands import app

        app(prog_name="refluid")
