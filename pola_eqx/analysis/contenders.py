"""The rules of some runs, as a league of rules takes them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.population import Population
from pola_eqx.config.groups import seats_by_group
from pola_eqx.config.setup import Group
from pola_eqx.core.axes import stack, tree_broadcast
from pola_eqx.errors import RunError
from pola_eqx.evaluation.rule_league import Contender
from pola_eqx.evaluation.tables import SCRIPTED
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner
from pola_eqx.learners.frozen import Frozen
from pola_eqx.learners.per_agent import PerAgent
from pola_eqx.learners.update import Algorithm
from pola_eqx.matchmaking.pool import Pool
from pola_eqx.matchmaking.self_play import SelfPlay
from pola_eqx.networks.base import Network
from pola_eqx.runs.loading import TrainedRun, finite_populations
from pola_eqx.trials.trial import Trial


class Entry(NamedTuple):
    """A contender, and if it was trained, the trial that it had and the folder of its run."""

    contender: Contender
    trial: Trial | None = None
    folder: Path | None = None


def entries_of(label: str, run: TrainedRun, game: Game, trials: int) -> dict[str, Entry]:
    """The run's rule, or that of each of its groups."""
    experiment = run.experiment
    has_rules = any(key.endswith("learner.kind") for key in run.checkpoint.settings)
    if not (experiment.setup.groups and (has_rules or experiment.agents_of_seed)):
        raise RunError(
            f"the rule of {run.folder} cannot be rebuilt from its folder. If it was built in "
            "Python, give rule_league the Results of its run"
        )
    groups, entries, populations = seats_by_group(experiment.settings), {}, finite_populations(run)
    games = _as_left(run, game, "game", populations)
    learners = _as_left(run, experiment.setup.learner, "learner", populations)
    for (name, seats), group in zip(groups.items(), experiment.setup.groups, strict=True):
        own_label = label if len(groups) == 1 else f"{label} / {name}"
        rules = [_rule_of(own_label, learner, seats) for learner in learners]
        rule, identities = rules[0], jnp.arange(seats.start, seats.stop)
        trial = getattr(rule, "trial", None)  # a user's own shaper has one too
        trial = trial if isinstance(trial, Trial) else None
        if trial is None and type(rule) is not Frozen:
            starts = _first_agents(run, group, game, trials)
            entries[own_label] = Entry(
                Contender(starts, identities, games, rules, rule._estimator())
            )
        elif trained := list(populations.values()):
            teams = stack([_bare(each[seats.start : seats.stop]) for each in trained])
            estimator = None if trial is None else trial.stage_estimator
            lasting_memory = getattr(rule, "lasting_memory", False)
            contender = Contender(teams, identities, games, None, estimator, lasting_memory)
            entries[own_label] = Entry(contender, trial, run.folder.resolve())
    return entries


def scripted_entry(game: Game, policy: Network) -> Entry:
    """A strategy, which learns nothing as it meets the rules."""
    team = tree_broadcast(Agent.scripted(game, policy), game.agents)
    return Entry(Contender(tree_broadcast(team, 1), jnp.full(game.agents, SCRIPTED), [game]))


def _as_left(run: TrainedRun, module: Any, name: str, seeds: Iterable[int]) -> list[Any]:
    """`module` as hooks left it in each of `seeds`, or once if they left it the same in all."""
    modules = [run.as_left(module, name, seed) for seed in list(seeds) or [None]]
    return modules[:1] if eqx.tree_equal(*modules) else modules


def _rule_of(label: str, learner: Algorithm, seats: range) -> Learner:
    """The one rule of these agents, without what chose their co-players."""
    if isinstance(learner, Pool | SelfPlay):
        return _rule_of(label, learner.learner, seats)
    if not isinstance(learner, Learner):
        raise RunError(f"{label} trains all its agents at once, and so has no rule for one agent")
    if not isinstance(learner, PerAgent):
        return learner
    rules = [learner._rule(int(learner.kind_of_seat[seat]), seat) for seat in seats]
    if not eqx.tree_equal(*rules):
        raise RunError(f"the agents of {label} have different rules: give each a group or a run")
    return _rule_of(label, rules[0], seats)


def _first_agents(run: TrainedRun, group: Group, game: Game, teams: int) -> Agent:
    if (of_seed := run.experiment.agents_of_seed) is not None:
        return stack([_bare(of_seed(seed)) for seed in range(teams)])
    return _create(group, game, teams)


@eqx.filter_jit
def _create(group: Group, game: Game, teams: int) -> Agent:
    keys = jax.random.split(jax.random.key(1), teams)
    return eqx.filter_vmap(lambda key: _bare(group.create(game, key)))(keys)


def _bare(population: Population) -> Any:
    return population.agents.without_state()
