"""What each command calls, given its parsed arguments."""

import functools
import io
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from pola_eqx.analysis.exploit import exploit
from pola_eqx.analysis.probing import write_probes
from pola_eqx.analysis.watch import watch
from pola_eqx.cli.doctor import doctor
from pola_eqx.config.convert import convert
from pola_eqx.config.experiment import layers_of, load_cases, load_experiment
from pola_eqx.config.layers import read_settings, shipped_experiments
from pola_eqx.config.writing import cases_to_toml
from pola_eqx.core.console import console, show_table
from pola_eqx.errors import RunError
from pola_eqx.evaluation.probes import LAST_ROUNDS
from pola_eqx.launch import studies, tools
from pola_eqx.launch.devices import is_main_process
from pola_eqx.launch.process import join_hosts
from pola_eqx.launch.slurm import Cluster
from pola_eqx.runs.folder import RUNS, output_folder
from pola_eqx.runs.loading import open_trained, require_same_behaviour, trained_runs
from pola_eqx.runs.sweep import Sweep
from pola_eqx.tuning.plan import Plan
from pola_eqx.tuning.study import is_searching, stored_plan, tune


def list_experiments() -> None:
    """Print the shipped experiments."""
    rows = [
        [name, read_settings(path).get("description", "")]
        for name, path in shipped_experiments().items()
    ]
    show_table(["experiment", "what it shows"], rows, text_columns=2)


def convert_flags(flags: list[str]) -> None:
    """Print the experiment for the official script's `flags`."""
    text, notes = convert(flags[1:] if flags[:1] == ["--"] else flags)
    sys.stderr.writelines(f"{note}\n" for note in notes)
    _print_toml(text)


def _show(options: Namespace) -> None:
    _print_toml(cases_to_toml(load_cases(options.name, options.overrides)))


def _run(options: Namespace) -> None:
    _join_hosts(options)
    cases = load_cases(options.name, options.overrides)
    folder = studies.folder_for(options.out, Path(options.name).stem)
    studies.start_cases(cases, folder, _caller(options))


def _resume(options: Namespace) -> None:
    _join_hosts(options)
    if not is_searching(options.folder):
        studies.resume(options.folder, options.overrides, _caller(options))
    elif options.overrides:
        raise RunError("a tuning takes no overrides until it has chosen its values")
    else:
        tune(stored_plan(options.folder), options.folder, _caller(options))


def _sweep(options: Namespace) -> None:
    if (cluster := _cluster(options)) and options.coordinator:
        raise RunError("--cluster and --coordinator cannot be combined")
    _join_hosts(options)
    sweep = Sweep.plan(options.name, options.overrides)
    folder = options.out or RUNS / f"{Path(options.name).stem}-sweep-{sweep.identity}"
    if cluster:
        studies.submit_sweep(sweep, folder, cluster, options.accept_changes)
    else:
        studies.start_sweep(sweep, folder, _caller(options))


def _tune(options: Namespace) -> None:
    cluster, plan = _cluster(options), Plan.of_layers(*layers_of(options.name, options.overrides))
    folder = options.out or RUNS / f"{Path(options.name).stem}-tune-{plan.identity}"
    tune(plan, folder, _caller(options), cluster)


def _tool(call: Callable[..., object], options: Namespace) -> None:
    """The command's options have the names of the call's arguments."""
    arguments = dict(vars(options))
    call(*arguments.pop("folders", ()), **arguments)


def _probe(options: Namespace) -> None:
    runs = trained_runs([options.folder], options.update, accept_changes=options.accept_changes)
    write_probes(runs, options.histories or LAST_ROUNDS, output_folder(options.out, "probe"))


def _exploit(options: Namespace) -> None:
    out = output_folder(options.out, "exploit")
    runs = trained_runs([options.folder], options.update, accept_changes=options.accept_changes)
    exploit(runs, out, options.method, options.steps, options.episodes)


def _watch(options: Namespace) -> None:
    run = open_trained(options.folder, options.update)
    require_same_behaviour(run, options.accept_changes)
    watch(run, options.seed, options.episode, options.out)


def _doctor(options: Namespace) -> None:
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


BY_NAME: dict[str, Callable[[Namespace], None]] = {
    "list": lambda _: list_experiments(),
    "show": _show,
    "run": _run,
    "resume": _resume,
    "sweep": _sweep,
    "tune": _tune,
    "report": functools.partial(_tool, tools.report),
    "league": functools.partial(_tool, tools.league),
    "rules": functools.partial(_tool, tools.rule_league),
    "evolve": functools.partial(_tool, tools.evolve),
    "explain": functools.partial(_tool, tools.explain),
    "probe": _probe,
    "exploit": _exploit,
    "watch": _watch,
    "doctor": _doctor,
}
