"""The `pola-eqx` command."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from pola_eqx.analysis.league import EPISODES, league
from pola_eqx.analysis.probing import write_probes
from pola_eqx.analysis.report import report
from pola_eqx.analysis.watch import watch
from pola_eqx.axes import AxisError
from pola_eqx.cli import commands
from pola_eqx.cli.doctor import doctor
from pola_eqx.config.convert import convert
from pola_eqx.config.describe import describe_cases
from pola_eqx.config.experiment import load_cases, load_experiment
from pola_eqx.config.layers import UnknownExperimentError, read_settings, shipped_experiments
from pola_eqx.console import console, show_table
from pola_eqx.evaluation.probes import LAST_ROUNDS
from pola_eqx.games.check import GameError
from pola_eqx.launch.devices import is_main_process
from pola_eqx.launch.process import configure_jax, join_hosts
from pola_eqx.launch.stopping import StoppedError
from pola_eqx.runs.errors import RunError
from pola_eqx.settings import SettingError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RunError(f"{message} (see `{self.prog} --help`)")


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="pola-eqx", description="Opponent shaping experiments.")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    purposes = {
        "list": "list the shipped experiments",
        "show": "print an experiment's settings, with what each means",
        "run": "train an experiment",
        "resume": "continue a run or a sweep; updates=N extends it",
        "sweep": "train a grid of settings; the same command again continues it",
        "report": "compare runs and sweeps",
        "league": "play the agents of runs and the scripted ones against each other",
        "probe": "show how likely a run's agents are to cooperate after chosen histories",
        "watch": "save an episode of a run's agents as an animation or a picture",
        "doctor": "tell what an experiment costs to compile, and why",
        "convert": "print the experiment for the official script's flags, given after --",
    }
    # Abbreviations would make every new flag a breaking change.
    each = {
        name: subparsers.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        for name, purpose in purposes.items()
    }
    for name in ("show", "run", "sweep", "doctor"):
        each[name].add_argument("name", nargs="?", default="", metavar="NAME_OR_FILE")
    for name in ("resume", "probe", "watch"):
        each[name].add_argument("folder", type=Path, metavar="DIR")
    for name in ("report", "league"):
        each[name].add_argument("folders", type=Path, nargs="+", metavar="DIR")
    each["league"].add_argument(
        "--episodes", type=int, default=EPISODES, metavar="N", help="in each match"
    )
    each["probe"].add_argument(
        "histories", nargs="*", default=[], metavar="HISTORY", help="such as start, CD or 'CC CD'"
    )
    each["watch"].add_argument("--seed", type=int, help="of the run; default: its first")
    each["watch"].add_argument("--episode", type=int, default=0, help="which episode to draw")
    each["watch"].add_argument("--out", type=Path, metavar="FILE", help="default: in the run")
    for name in ("show", "run", "resume", "sweep", "doctor"):
        form = "key=a,b,c" if name == "sweep" else "key=value"
        each[name].add_argument("overrides", nargs="*", default=[], metavar=form)
    for name in ("run", "sweep", "report", "league", "probe"):
        each[name].add_argument("--out", type=Path, metavar="DIR", help="default: under runs/")
    for name in ("run", "resume", "sweep"):
        hosts = each[name].add_argument_group("several hosts")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="of process 0, or auto")
        hosts.add_argument("--processes", type=int, metavar="N", help="how many take part")
        hosts.add_argument("--process-id", type=int, metavar="I", help="this one's number")
    cluster = each["sweep"].add_argument_group("a job for each point")
    cluster.add_argument("--cluster", choices=["slurm", "local"], help="where submitit sends them")
    cluster.add_argument(
        "--job",
        action="append",
        default=[],
        metavar="key=value",
        help="a submitit parameter, such as timeout_min=240 or slurm_partition=gpu",
    )
    return parser, each


def _list_experiments() -> None:
    rows = [
        [name, read_settings(path).get("description", "")]
        for name, path in shipped_experiments().items()
    ]
    show_table(["experiment", "what it shows"], rows, text_columns=2)


def _print_toml(text: str) -> None:
    """TOML is UTF-8 whatever the locale."""
    sys.stdout.buffer.write(text.encode(errors="replace"))


def _train(command: str, options: argparse.Namespace) -> None:
    if command == "sweep" and options.job and not options.cluster:
        raise RunError("--job needs --cluster")
    if command == "sweep" and options.cluster and options.coordinator:
        raise RunError("--cluster and --coordinator cannot be combined")
    if not options.coordinator and (options.processes, options.process_id) != (None, None):
        raise RunError("--processes and --process-id need --coordinator")
    configure_jax()
    if options.coordinator:
        join_hosts(options.coordinator, options.processes, options.process_id)
        console.quiet = not is_main_process()
    if command == "run":
        commands.start(options.name, options.overrides, options.out)
    elif command == "resume":
        commands.resume(options.folder, options.overrides)
    else:
        commands.sweep(options.name, options.overrides, options.out, options.cluster, options.job)


def _dispatch(arguments: list[str]) -> None:
    parser, each = _parsers()
    if not arguments or arguments[0] not in each:
        parser.parse_args(arguments)
        return parser.print_help()
    command, *rest = arguments
    if command == "convert" and rest not in (["-h"], ["--help"]):
        text, notes = convert(rest[1:] if rest[:1] == ["--"] else rest)
        sys.stderr.writelines(f"{note}\n" for note in notes)
        return _print_toml(text)

    options = each[command].parse_intermixed_args(rest)
    if getattr(options, "name", None) == "":
        raise UnknownExperimentError("name an experiment or a file")
    if command == "list":
        return _list_experiments()
    if command == "show":
        return _print_toml(describe_cases(load_cases(options.name, options.overrides)))
    if command == "doctor":
        return doctor(load_experiment(options.name, options.overrides))
    if command == "watch":
        configure_jax()
        return watch(options.folder, options.seed, options.episode, options.out)
    if command == "probe":
        out = options.out or commands.fresh_folder("probe")
        return write_probes(options.folder, options.histories or LAST_ROUNDS, out)
    if command == "league":
        configure_jax()
        return league(
            options.folders, options.out or commands.fresh_folder("league"), options.episodes
        )
    if command == "report":
        return report(options.folders, options.out or commands.fresh_folder("report"))
    return _train(command, options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except (RunError, SettingError, AxisError, GameError, OSError) as error:
        if isinstance(error, UnknownExperimentError):
            _list_experiments()
        print(f"error: {error}", file=sys.stderr)
        return 2
    except StoppedError as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
