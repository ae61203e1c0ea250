"""The commands of `pola-eqx`. Those of the tools are derived from their functions."""

import io
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from pathlib import Path

from pola_eqx.cli.doctor import doctor
from pola_eqx.cli.parser import Parser, add_arguments
from pola_eqx.config.cases import expand_cases
from pola_eqx.config.convert import convert
from pola_eqx.config.experiment import layers_of, load_cases, load_experiment
from pola_eqx.config.layers import read_settings, shipped_experiments
from pola_eqx.config.search import space_of, tuning_keys
from pola_eqx.config.writing import cases_to_toml
from pola_eqx.core.console import console, show_table
from pola_eqx.errors import RunError, SettingError
from pola_eqx.launch import studies, tools
from pola_eqx.launch.devices import is_main_process
from pola_eqx.launch.process import join_hosts
from pola_eqx.launch.slurm import Cluster
from pola_eqx.runs.folder import RUNS
from pola_eqx.runs.sweep import Sweep
from pola_eqx.tuning.listing import describe_searches
from pola_eqx.tuning.plan import Plan
from pola_eqx.tuning.record import is_searching, read_tuning, stored_plan
from pola_eqx.tuning.study import tune


def list_experiments(_: Namespace | None = None) -> None:
    """List the shipped experiments."""
    rows = [
        [name, read_settings(path).get("description", "")]
        for name, path in shipped_experiments().items()
    ]
    show_table(["experiment", "what it shows"], rows, text_columns=2)


def convert_flags(flags: list[str]) -> None:
    """Print the experiment for the official script's flags, given after --."""
    text, notes = convert(flags[1:] if flags[:1] == ["--"] else flags)
    sys.stderr.writelines(f"{note}\n" for note in notes)
    _print_toml(text)


def _show(options: Namespace) -> None:
    """Print an experiment's settings, with what each means, and what `tune` would search."""
    layers, folders = layers_of(options.name, options.overrides)
    if not any(map(space_of, expand_cases(layers).values())):
        return _print_toml(cases_to_toml(load_cases(options.name, options.overrides)))
    try:
        plan = Plan.of_layers(layers, folders)
    except (SettingError, RunError) as error:
        if tuning_keys(layers[-1]):
            raise
        # `run` leaves the search alone, so the settings may be sound all the same.
        cases = load_cases(options.name, options.overrides)
        notes = f"`pola-eqx tune` would be refused: {error}".splitlines()
    else:
        cases = {label: case.base for label, case in plan.cases.items()}
        notes = ["`pola-eqx tune` would search:", *describe_searches(plan)]
    _print_toml("".join(f"# {note}\n" for note in notes) + "\n" + cases_to_toml(cases))


def _run(options: Namespace) -> None:
    """Train an experiment."""
    _join_hosts(options)
    cases = load_cases(options.name, options.overrides)
    folder = studies.folder_for(options.out, Path(options.name).stem)
    studies.start(Sweep.of_cases(cases), folder, _caller(options), may_continue=len(cases) > 1)


def _resume(options: Namespace) -> None:
    """Continue a run or a sweep. updates=N extends it."""
    _join_hosts(options)
    if not is_searching(options.folder):
        studies.resume(options.folder, options.overrides, _caller(options))
    elif options.overrides:
        raise RunError("a tuning takes no overrides until it has chosen its values")
    else:
        tune(stored_plan(options.folder), options.folder, _caller(options))


def _sweep(options: Namespace) -> None:
    """Train a grid of settings. The same command again continues it."""
    if (cluster := _cluster(options)) and options.coordinator:
        raise RunError("--cluster and --coordinator cannot be combined")
    _join_hosts(options)
    sweep = Sweep.plan(options.name, options.overrides)
    folder = options.out or RUNS / f"{Path(options.name).stem}-sweep-{sweep.identity}"
    if cluster:
        studies.submit_sweep(sweep, folder, cluster, _caller(options))
    else:
        studies.start(sweep, folder, _caller(options))


def _tune(options: Namespace) -> None:
    """Search for each case's best settings, and then train those on other seeds."""
    cluster, record = _cluster(options), read_tuning(options.out)
    plan = Plan.of_layers(*layers_of(options.name, options.overrides), record=record)
    folder = options.out or RUNS / f"{Path(options.name).stem}-tune-{plan.identity}"
    tune(plan, folder, _caller(options), cluster)


def _doctor(options: Namespace) -> None:
    """Tell what an experiment costs to compile, and why."""
    doctor(load_experiment(options.name, options.overrides))


def _caller(options: Namespace) -> studies.Caller:
    return studies.Caller(accept_changes=options.accept_changes)


def _cluster(options: Namespace) -> Cluster | None:
    if options.job and not options.cluster:
        raise RunError("--job needs --cluster")
    return Cluster(options.cluster, options.job) if options.cluster else None


def _join_hosts(options: Namespace) -> None:
    if options.coordinator:
        join_hosts(options.coordinator, options.processes, options.process_id)
        console.quiet = not is_main_process()
    elif options.processes is not None or options.process_id is not None:
        raise RunError("--processes and --process-id need --coordinator")


def _print_toml(text: str) -> None:
    """TOML is UTF-8 whatever the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    sys.stdout.write(text)


COMMANDS: dict[str, Callable[..., None]] = {
    "list": list_experiments,
    "show": _show,
    "run": _run,
    "resume": _resume,
    "sweep": _sweep,
    "tune": _tune,
    "doctor": _doctor,
    "convert": convert_flags,
}
TOOLS: dict[str, Callable[..., object]] = {
    "report": tools.report,
    "league": tools.league,
    "rules": tools.rule_league,
    "evolve": tools.evolve,
    "explain": tools.explain,
    "probe": tools.probe,
    "exploit": tools.exploit,
    "watch": tools.watch,
}


def make_parsers() -> tuple[ArgumentParser, Mapping[str, ArgumentParser]]:
    """Return the parser of `pola-eqx` itself, and that of each command by name."""
    parser = Parser(prog="pola-eqx", description="Opponent shaping experiments.")
    subparsers, each = parser.add_subparsers(dest="command", metavar="COMMAND"), {}
    for name, function in (COMMANDS | TOOLS).items():
        purpose = (function.__doc__ or "").partition("\n")[0]
        # Abbreviations would make every new flag a breaking change.
        each[name] = subparsers.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False
        )
    for name, tool in TOOLS.items():
        add_arguments(each[name], tool)
    for name in ("show", "run", "sweep", "tune", "doctor"):
        each[name].add_argument("name", nargs="?", default="", metavar="NAME_OR_FILE")
    each["resume"].add_argument("folder", type=Path, metavar="DIR")
    for name in ("show", "run", "resume", "sweep", "tune", "doctor"):
        form = "key=a,b,c" if name == "sweep" else "key=value"
        each[name].add_argument("overrides", nargs="*", default=[], metavar=form)
    for name in ("run", "sweep", "tune"):
        each[name].add_argument("--out", type=Path, metavar="DIR", help="default: under runs/")
    for name in ("run", "resume", "sweep", "tune"):
        each[name].add_argument(
            "--accept-changes", action="store_true", help="go on though the run's code has changed"
        )
    for name in ("run", "resume", "sweep"):
        hosts = each[name].add_argument_group("several hosts")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="of process 0, or auto")
        hosts.add_argument("--processes", type=int, metavar="N", help="how many take part")
        hosts.add_argument("--process-id", type=int, metavar="I", help="this one's number")
    for name in ("sweep", "tune"):
        jobs = each[name].add_argument_group("a job for each run")
        jobs.add_argument("--cluster", choices=["slurm", "local"], help="where submitit sends them")
        meaning = "a submitit parameter, such as timeout_min=240 or slurm_partition=gpu"
        jobs.add_argument("--job", action="append", default=[], metavar="key=value", help=meaning)
    return parser, each
