"""How a game and its agents' networks behave, as a few numbers that each checkpoint keeps.

The tools that play a run's agents compare these first. Unlike a digest of a program, they stay the
same under a release of JAX or of the library that computes the same in another way.
"""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.population import Population
from pola_eqx.agents.roster import trained_roster
from pola_eqx.core.axes import tree_index, tree_where
from pola_eqx.core.compiling import compiler_options
from pola_eqx.core.loops import filter_map
from pola_eqx.errors import SettingError
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.play import Lineup
from pola_eqx.games.base import Game
from pola_eqx.games.shapes import check_shapes, checked_masks, observation_rows
from pola_eqx.learners.table import seat
from pola_eqx.networks.mlp import MLP
from pola_eqx.networks.replay import Conditions, replay
from pola_eqx.runs.computation import digest_of
from pola_eqx.runs.serialization import serialize

Behaviour = dict[str, list[float]]

EPISODES, REPLAYED_EPISODES = 32, 4
_TOLERANCE = 1e-4  # for other hardware, which rounds otherwise


def behaviour_of(game: Game, population: Population) -> Behaviour:
    """What the `game` does under random actions, and what the `networks` make of what it shows."""
    options: Any = {"compiler_options": compiler_options(is_small=True, runs_once=True)}
    with jax.default_matmul_precision("highest"):
        measure = eqx.filter_jit(_measure, **options)
        numbers = measure(game, population.agents.without_state())
    return {name: values.tolist() for name, values in numbers.items()}


def changed_parts(before: Behaviour, now: Behaviour) -> list[str]:
    """Which of "game" and "networks" differ. If JAX now draws other numbers, neither can tell."""

    def differs(name: str) -> bool:
        pairs = zip(before[name], now[name], strict=False)
        return not all(math.isclose(*pair, rel_tol=_TOLERANCE) for pair in pairs)

    return [] if differs("chance") else list(filter(differs, ["game", "networks"]))


def is_same_game(game: Game, other: Game) -> bool:
    """Whether they are equal, or would be if their class had not been imported twice."""
    if eqx.tree_equal(game, other):
        return True

    def program(game: Game) -> str:
        create = functools.partial(Population.create, game, policy=MLP, key=jax.random.key(0))
        return digest_of(lambda: _measure(game, create().agents))

    return serialize(game) == serialize(other) and program(game) == program(other)


def _measure(game: Game, agents: Agent) -> dict[str, Array]:
    keys = jax.random.split(jax.random.key(0), EPISODES)
    game = seat(game, trained_roster(game, Population(agents)), jnp.arange(game.agents), 0).game
    try:
        check_shapes(game)
    except SettingError:  # it has only exact values
        play = Exact().play(game, Lineup.of(tree_index(agents.policy, slice(game.agents))), keys[0])
        of_game, seen, masks = _summary(play.rewards)[None], play.observations[0], None
    else:
        of_game, (seen, masks) = jax.vmap(lambda k: _random_episode(game, k), out_axes=(0, 1))(keys)
    seen, masks = jax.tree.map(lambda x: x[:, :REPLAYED_EPISODES], (seen, masks))

    def of_agent(agent: Agent) -> Float[Array, " network"]:
        networks = filter(None, (agent.policy, agent.critic))
        return jnp.stack(
            [_summary(replay(each, seen, None, Conditions(masks))) for each in networks]
        )

    return {
        "chance": _summary(jax.random.gumbel(keys[1], (3,)))[None],
        "game": of_game.ravel(),
        "networks": filter_map(of_agent, agents).ravel(),
    }


def _random_episode(game: Game, key: PRNGKeyArray) -> tuple[Float[Array, "3"], Any]:
    """Summaries of an episode's rewards, observations and masks, and what seat 0 was shown."""
    distribution = game.action_distribution
    reset_key, shared_key, own_key, key = jax.random.split(key, 4)
    # Seats lean the same way in an episode, or a large group would never agree on an action.
    outputs = 2 * jax.random.normal(shared_key, (1, distribution.outputs))
    outputs += jax.random.normal(own_key, (game.agents, distribution.outputs))

    def act(outputs: Array, mask: PyTree[Array], key: PRNGKeyArray) -> PyTree[Array]:
        return distribution.action(distribution.sample(distribution.parameters(outputs, mask), key))

    def play_round(carry: tuple, key: PRNGKeyArray) -> tuple[tuple, Any]:
        (state, live), keys = carry, jax.random.split(key, game.agents + 1)
        seen, masks = observation_rows(game, state), checked_masks(game, state)
        result = game.step(state, jax.vmap(act)(outputs, masks, keys[1:]), keys[0])
        goes_on = live if result.done is None else live & ~result.done
        summaries = jnp.stack([_summary(result.rewards), _summary(seen), _summary(masks)])
        carry = tree_where(goes_on, result.state, state), goes_on
        return carry, (jnp.where(live, summaries, 0), tree_index((seen, masks), 0))

    start = game.reset(reset_key), jnp.array(True)
    _, (summaries, first_seat) = jax.lax.scan(play_round, start, jax.random.split(key, game.rounds))
    return jax.vmap(_summary, in_axes=1)(summaries), first_seat


def _summary(tree: PyTree[Array]) -> Float[Array, ""]:
    """A number that changes with each value and with their order, but hardly with rounding."""
    values = jnp.concatenate([jnp.zeros(1), *(jnp.ravel(x) for x in jax.tree.leaves(tree))])
    values = jnp.arcsinh(jnp.nan_to_num(values))
    return (jnp.maximum(values, -2 * values) * jnp.linspace(1, 2, len(values))).sum()
