"""The `pola-eqx` command."""

import signal
import sys
from collections.abc import Sequence

from pola_eqx.cli import commands
from pola_eqx.cli.parser import call_with
from pola_eqx.core.nans import harmless_nans
from pola_eqx.errors import (
    AxisError,
    GameError,
    RunError,
    SettingError,
    StoppedError,
    UnknownExperimentError,
)
from pola_eqx.launch.memory import short_memory_errors
from pola_eqx.launch.process import configure_jax

_PLAY_NOTHING = "list", "show", "report", "doctor"  # and so need neither the cache nor the cores


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command.

    Args:
        arguments: What follows `pola-eqx` on the command line. By default, this process's own.

    Returns:
        The exit status: 0 on success, 2 after printing an error, and 128 plus the signal's number
        when interrupted.
    """
    try:
        with short_memory_errors(), harmless_nans():
            _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except (RunError, SettingError, AxisError, GameError, OSError) as error:
        if isinstance(error, UnknownExperimentError):
            commands.list_experiments()
        print(f"error: {error}", file=sys.stderr)
        return 2
    except StoppedError as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _dispatch(arguments: list[str]) -> None:
    parser, command_parsers = commands.make_parsers()
    if not arguments or arguments[0] not in command_parsers:
        parser.parse_args(arguments)
        parser.print_help()
        return
    command, *rest = arguments
    if command == "convert" and rest not in (["-h"], ["--help"]):
        commands.convert_flags(rest)  # they are the official script's, for its own parser
        return

    options = command_parsers[command].parse_intermixed_args(rest)
    if vars(options).get("name") == "":
        raise UnknownExperimentError("name an experiment or a file")
    if command not in _PLAY_NOTHING:
        configure_jax()
    if command in commands.TOOLS:
        call_with(commands.TOOLS[command], options)
    else:
        commands.COMMANDS[command](options)
