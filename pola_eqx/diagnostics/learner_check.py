"""`check_learner`: the contract of a learning rule, tried on a few updates."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import TypeCheckError

from pola_eqx.agents.agent import NetworkMaker
from pola_eqx.agents.population import Population
from pola_eqx.diagnostics.diagnosis import growth_between
from pola_eqx.errors import AxisError, LearnerError, SettingError
from pola_eqx.estimators.play import Lineup
from pola_eqx.evaluation.scores import evaluate
from pola_eqx.games.base import Game
from pola_eqx.learners.base import Learner, checked_update, run_update
from pola_eqx.learners.table import same_table, table_and_policy
from pola_eqx.learners.update import Algorithm
from pola_eqx.networks.mlp import MLP
from pola_eqx.runs.summary import taken_names
from pola_eqx.training.loop import TrainState, train

UPDATES = 2
# Above the sizes that have a shortcut, and even, as some games need.
SEATS = 4, 6


def check_learner(
    learner: Algorithm,
    game: Game,
    *,
    policy: NetworkMaker = MLP,
    critic: NetworkMaker | None = None,
) -> None:
    """Look for mistakes in a rule, by training new agents with it for two updates.

    The weights must stay finite, each update must be counted once, and no metric may have a name
    that a run uses. `improve_in_pool` must equal `improve` at one table, and `learn_from` must keep
    the agent whole. If the game can have more seats, the program must not grow with them. How well
    the rule learns is not judged.

    Args:
        learner: The rule, or any other `Algorithm`.
        game: A game that it should work in. A small one is quicker.
        policy: Makes a policy, as in `Population.create`.
        critic: Makes a critic, if the rule needs one.

    Raises:
        LearnerError: With a line for each fault that shows.
    """
    faults = []
    try:
        state = eqx.filter_jit(_first_state)(game, learner, policy, critic)
        faults.extend(_faults_in_training(learner, game, state))
        if isinstance(learner, Learner):
            faults.extend(_faults_at_a_table(learner, game, state.population))
        faults.extend(_growth(learner, game, policy, critic))
    except (AxisError, SettingError, TypeCheckError) as error:
        lacks_critic = critic is None and getattr(error, "key", None) == "critic.kind"
        faults.append(str(error).partition("\n")[0] + (": pass critic=" if lacks_critic else ""))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        cause = str(error).partition("\n")[0]
        faults.append(f"it needs a traced value in Python (use jnp.where): {cause}")
    if faults:
        heading = f"{type(learner).__name__} is not a valid learner:"
        raise LearnerError("\n  - ".join([heading, *faults]))


def _first_state(
    game: Game, learner: Algorithm, policy: NetworkMaker, critic: NetworkMaker | None
) -> TrainState:
    weights_key, key = jax.random.split(jax.random.key(0))
    population = Population.create(
        game,
        policy=policy,
        critic=critic,
        action_values=learner.action_values,
        count=game.population_size,
        key=weights_key,
    )
    return TrainState.create(game, learner, population, key)


def _faults_in_training(learner: Algorithm, game: Game, state: TrainState) -> Iterator[str]:
    end, metrics = train(game, learner, state, UPDATES)
    scores = eqx.filter_eval_shape(evaluate, game, state.population, state.key)
    for name in taken_names(scores, metrics):
        yield f"the metric name {name!r} is taken by a run's own scores or columns: rename it"
    if end.failed.any():
        yield f"update {end.update + 1} gives weights that are not finite"
    elif (counts := end.population.agents.updates.tolist()) != [UPDATES] * len(counts):
        who = "the library does" if isinstance(learner, Learner) else "step must"
        yield f"after {UPDATES} updates the agents' `updates` are {counts}: {who} add 1 to them"


def _faults_at_a_table(learner: Learner, game: Game, population: Population) -> Iterator[str]:
    plain, pooled, taught = _updates_of_last_seat(learner, game, population)
    pairs = zip(plain, pooled, strict=True)
    if not all(np.allclose(*pair, atol=1e-5, equal_nan=True) for pair in pairs):
        yield "improve_in_pool, given the same table at every step, differs from improve"
    if any(np.isnan(array).any() for array in taught):
        yield "learn_from gives weights that are not finite"


@eqx.filter_jit
def _updates_of_last_seat(learner: Learner, game: Game, population: Population) -> list[Any]:
    """Return that seat's weights after `improve`, `improve_in_pool` and any `learn_from`."""
    key, seat = jax.random.key(1), jnp.array(game.agents - 1)
    table, _ = table_and_policy(game, population, jnp.arange(game.agents), seat)
    game, agent, others = table.game, population[seat], table.others
    results = [
        checked_update(agent, learner.improve(game, agent, others, seat, key)),
        run_update(learner, agent, same_table(table), key),
    ]
    if (estimator := learner.parts().estimator) is not None and learner._supports_learn_from():
        play = estimator.play(game, Lineup(agent.policy, others.policy, seat), key)
        results.append(checked_update(agent, learner.learn_from(game, agent, others, play, 0, key)))
    weights = [eqx.filter((new.policy, new.critic), eqx.is_inexact_array) for new, _ in results]
    return [*map(jax.tree.leaves, weights), []][:3]


def _growth(
    learner: Algorithm, game: Game, policy: NetworkMaker, critic: NetworkMaker | None
) -> Iterator[str]:
    def update(seats: int) -> tuple:
        larger = dataclasses.replace(game, agents=seats)
        state = eqx.filter_eval_shape(_first_state, larger, learner, policy, critic)
        return train, larger, learner, state, 1

    # The game or the rule may be for one number of seats alone.
    with contextlib.suppress(AxisError, TypeError, ValueError):
        if (growth := growth_between(SEATS, *map(update, SEATS))).grows:
            yield f"with the seats, its program {growth}"
