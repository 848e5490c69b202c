"""The `latentdyn` command. Heavy imports wait inside the commands, so that `--help` is instant."""

import atexit
import functools
import gc
import sys
import warnings
from typing import Any

import click

from latentdyn.cli.commands import commands
from latentdyn.errors import LatentdynError
from latentdyn.io.text import printable


def _say(kind: str, message: object) -> None:
    click.echo(f"{kind}: {printable(message)}", err=True)


def _show_warning(said: set[str], message: object, *_: Any, **__: Any) -> None:
    """Say each warning once, though a fit reads its data several times."""
    if str(message) not in said:
        said.add(str(message))
        _say("warning", message)


def _collect_seldom() -> None:
    """Importing torch makes a million objects that live to the end. Searching them for cycles takes seconds."""
    gc.set_threshold(200_000, 50, 50)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Anything the user can mend ends in one line and a non-zero status."""
    if arguments is None:  # The process is ours, and not a caller's.
        _collect_seldom()
    with warnings.catch_warnings():
        warnings.showwarning = functools.partial(_show_warning, set())
        try:
            sys.exit(commands.main(arguments, "latentdyn", standalone_mode=False))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            _say("error", f"{error.format_message()} See --help.")
            sys.exit(error.exit_code)
        except (click.Abort, KeyboardInterrupt):
            _say("error", "interrupted")
            sys.exit(130)
        except (LatentdynError, OSError, MemoryError) as error:
            _say("error", str(error) or "out of memory; use fewer series or times at once")
            sys.exit(1)
