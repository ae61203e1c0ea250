"""The commands of `pola-eqx`, and their arguments."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from pola_eqx.analysis import evolve, exploit, league, report, rule_league
from pola_eqx.errors import RunError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RunError(f"{message} (see `{self.prog} --help`)")


def make_parsers() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The parser of `pola-eqx` itself, and that of each command by name."""
    parser = _Parser(prog="pola-eqx", description="Opponent shaping experiments.")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    purposes = {
        "list": "list the shipped experiments",
        "show": "print an experiment's settings, with what each means",
        "run": "train an experiment",
        "resume": "continue a run or a sweep; updates=N extends it",
        "sweep": "train a grid of settings; the same command again continues it",
        "tune": "search for each case's best settings, and then train those on other seeds",
        "report": "compare runs and sweeps",
        "league": "play the agents of runs and the scripted ones against each other",
        "rules": "let the rules of runs meet in trials, where they go on learning",
        "evolve": "rank the entrants of a league by how they would spread in a population",
        "explain": "say which strategy each of a run's agents plays, and if it is an equilibrium",
        "probe": "show how likely a run's agents are to cooperate after chosen histories",
        "exploit": "show how much a best response gains against each of a run's agents",
        "watch": "save an episode of a run's agents as an animation or a picture",
        "doctor": "tell what an experiment costs to compile, and why",
        "convert": "print the experiment for the official script's flags, given after --",
    }
    # Abbreviations would make every new flag a breaking change.
    each = {
        name: subparsers.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        for name, purpose in purposes.items()
    }
    for name in ("show", "run", "sweep", "tune", "doctor"):
        each[name].add_argument("name", nargs="?", default="", metavar="NAME_OR_FILE")
    for name in ("resume", "explain", "probe", "exploit", "watch"):
        each[name].add_argument("folder", type=Path, metavar="DIR")
    for name in ("report", "league", "rules", "evolve"):
        each[name].add_argument("folders", type=Path, nargs="+", metavar="DIR")
    for name in ("league", "rules", "evolve"):
        each[name].add_argument(
            "--with",
            dest="strategies",
            action="append",
            default=[],
            metavar="NAME",
            help="a strategy such as grim, a TOML file of them, or module:Class; may be repeated",
        )
    each["evolve"].add_argument(
        "--population",
        type=int,
        default=evolve.POPULATION,
        metavar="Z",
        help="default: %(default)s",
    )
    each["evolve"].add_argument(
        "--selection",
        type=float,
        default=evolve.SELECTION,
        metavar="BETA",
        help="its strength, per unit of reward per round; default: %(default)s",
    )
    each["evolve"].add_argument("--rules", action="store_true", help="use a league of rules")
    each["evolve"].add_argument("--episodes", type=int, metavar="N", help="in each match")
    each["explain"].add_argument("--discount", type=float, help="default: that of training")
    each["league"].add_argument(
        "--episodes", type=int, default=league.EPISODES, metavar="N", help="in each match"
    )
    each["rules"].add_argument(
        "--trials", type=int, default=rule_league.TRIALS, metavar="N", help="for each pair of rules"
    )
    each["rules"].add_argument(
        "--stages",
        type=int,
        metavar="N",
        help=f"in a trial; default: the most that a shaper trained with, or {rule_league.STAGES}",
    )
    each["report"].add_argument(
        "--score",
        dest="scores",
        action="append",
        default=[],
        metavar="NAME",
        help="one to show, such as worst_self_play; default: the runs' report.scores",
    )
    each["report"].add_argument(
        "--against", choices=report.AGAINST, default="updates", help="the curves' horizontal axis"
    )
    each["report"].add_argument(
        "--same-game", action="store_true", help="compare all runs, though their game keys differ"
    )
    each["probe"].add_argument(
        "histories", nargs="*", default=[], metavar="HISTORY", help="such as start, CD or 'CC CD'"
    )
    each["exploit"].add_argument(
        "--method", choices=["exact", "trained"], help="default: exact where that can be"
    )
    each["exploit"].add_argument(
        "--steps", type=int, metavar="N", help=f"of a trained responder; default: {exploit.UPDATES}"
    )
    each["exploit"].add_argument(
        "--episodes", type=int, default=exploit.EPISODES, metavar="N", help="behind each reward"
    )
    for name in ("league", "evolve", "explain", "probe", "exploit"):
        each[name].add_argument(
            "--update",
            type=int,
            action="append",
            default=[],
            metavar="N",
            help="a kept update, whose agents to take; may be repeated; default: the latest",
        )
    each["watch"].add_argument("--update", type=int, metavar="N", help="default: the latest")
    each["watch"].add_argument("--seed", type=int, help="of the run; default: its first")
    each["watch"].add_argument("--episode", type=int, default=0, help="which episode to draw")
    each["watch"].add_argument("--out", type=Path, metavar="FILE", help="default: in the run")
    for name in ("show", "run", "resume", "sweep", "tune", "doctor"):
        form = "key=a,b,c" if name == "sweep" else "key=value"
        each[name].add_argument("overrides", nargs="*", default=[], metavar=form)
    tools = "league", "rules", "evolve", "explain", "probe", "exploit"
    for name in ("run", "sweep", "tune", "report", *tools):
        each[name].add_argument("--out", type=Path, metavar="DIR", help="default: under runs/")
    for name in ("run", "resume", "sweep", "tune", "watch", *tools):
        each[name].add_argument(
            "--accept-changes", action="store_true", help="go on though the run's code has changed"
        )
    for name in ("run", "resume", "sweep"):
        hosts = each[name].add_argument_group("several hosts")
        hosts.add_argument("--coordinator", metavar="HOST:PORT", help="of process 0, or auto")
        hosts.add_argument("--processes", type=int, metavar="N", help="how many take part")
        hosts.add_argument("--process-id", type=int, metavar="I", help="this one's number")
    for name in ("sweep", "tune"):
        cluster = each[name].add_argument_group("a job for each run")
        cluster.add_argument(
            "--cluster", choices=["slurm", "local"], help="where submitit sends them"
        )
        cluster.add_argument(
            "--job",
            action="append",
            default=[],
            metavar="key=value",
            help="a submitit parameter, such as timeout_min=240 or slurm_partition=gpu",
        )
    return parser, each
