"""Fingerprints of a game and of its agents' networks: digests of their code, and their behaviour.

A digest sees any change, but holds only under the same versions of JAX and of the library. Across
an upgrade, a few numbers from random play take its place.
"""

import warnings
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.population import Population
from pola_eqx.agents.roster import trained_roster
from pola_eqx.core.axes import tree_broadcast, tree_index, tree_where
from pola_eqx.core.compiling import compiler_options
from pola_eqx.core.loops import filter_map
from pola_eqx.core.state_dict import from_state_dict, to_state_dict
from pola_eqx.estimators.exact import Exact
from pola_eqx.estimators.play import Lineup
from pola_eqx.games.base import Constant, Game
from pola_eqx.games.shapes import can_be_played, checked_masks, observation_rows
from pola_eqx.learners.table import seat
from pola_eqx.networks.replay import Conditions, replay
from pola_eqx.runs.computation import digest_of

Behaviour = dict[str, Any]

EPISODES, REPLAYED_EPISODES = 32, 4


def behaviour_of(game: Game, population: Population) -> Behaviour:
    """Summarise the `game` under random actions, and the `networks` on what it shows."""
    options: Any = {"compiler_options": compiler_options(is_small=True, runs_once=True)}
    with jax.default_matmul_precision("highest"):
        measure = eqx.filter_jit(_measure, **options)
        numbers = measure(game, population.agents.without_state())
    return {name: values.tolist() for name, values in numbers.items()}


def stand_ins(game: Game) -> Population:
    """Return an agent for each seat, so that a game's digest does not depend on a run's own."""
    agent = Agent.scripted(game, Constant(jnp.zeros(game.actions)))
    return Population(tree_broadcast(agent, game.agents))


def digests_of(game: Game, agents: Agent, is_exact: bool = False) -> dict[str, str]:
    """Return a checksum of each program: the game's, its strategies' and the agents' networks'.

    All are traced in float32, so that they do not depend on a run's precision.
    """
    modules = game, agents.without_state()
    with jax.default_matmul_precision("highest"), jax.enable_x64(False), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        narrow = from_state_dict(modules, jax.device_get(to_state_dict(modules)))
        return eqx.filter_eval_shape(_digests, *narrow, is_exact)


@eqx.filter_jit  # which keeps the answer for modules that differ only in their numbers
def _digests(game: Game, agents: Agent, is_exact: bool) -> dict[str, str]:
    is_playable = can_be_played(game)

    def episode(game: Game) -> Any:
        return _random_episode(_seated(game, stand_ins(game)), jax.random.key(0))

    def exact_values(game: Game) -> Any:
        lineup = Lineup.of((players := stand_ins(game)).agents.policy)
        return Exact().play(_seated(game, players), lineup, jax.random.key(0)).returns()

    def one_round(game: Game, networks: Any) -> Any:
        """Call each network once. Its trace holds all its code, whatever the input's values."""
        seen, masks = jnp.zeros((1, 1, game.observation_space.size)), None
        if is_playable:
            shapes = jax.eval_shape(lambda: checked_masks(game, game.reset(jax.random.key(0))))
            masks = jax.tree.map(lambda x: jnp.ones((1, 1, *x.shape[1:]), bool), shapes)
        return [replay(each, seen, None, Conditions(masks)) for each in networks if each]

    digests = {
        "strategies": digest_of(lambda game: one_round(game, game.scripted().values()), game),
        "networks": digest_of(one_round, game, tree_index((agents.policy, agents.critic), 0)),
    }
    if is_playable:
        digests["game"] = digest_of(episode, game)
    if is_exact or not is_playable:
        digests["exact values"] = digest_of(exact_values, game)
    return digests


def _seated(game: Game, population: Population) -> Game:
    return seat(game, trained_roster(game, population), jnp.arange(game.agents), 0).game


def _measure(game: Game, agents: Agent) -> dict[str, Array]:
    keys = jax.random.split(jax.random.key(0), EPISODES)
    game = _seated(game, Population(agents))
    if can_be_played(game):
        episodes = jax.vmap(lambda key: _random_episode(game, key), out_axes=(0, 1, 0))
        of_game, (seen, masks), _ = episodes(keys)
    else:
        play = Exact().play(game, Lineup.of(tree_index(agents.policy, slice(game.agents))), keys[0])
        of_game, seen, masks = _summary(play.rewards)[None], play.observations[0], None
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


def _random_episode(game: Game, key: PRNGKeyArray) -> tuple[Float[Array, "3"], Any, Any]:
    """Return summaries of the rewards, observations and masks, seat 0's view, and the metrics."""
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
        return carry, (jnp.where(live, summaries, 0), tree_index((seen, masks), 0), result.metrics)

    start = game.reset(reset_key), jnp.array(True)
    _, (summaries, *rest) = jax.lax.scan(play_round, start, jax.random.split(key, game.rounds))
    return jax.vmap(_summary, in_axes=1)(summaries), *rest


def _summary(tree: PyTree[Array]) -> Float[Array, ""]:
    """A number that changes with each value and with their order, but hardly with rounding."""
    values = jnp.concatenate([jnp.zeros(1), *(jnp.ravel(x) for x in jax.tree.leaves(tree))])
    values = jnp.arcsinh(jnp.nan_to_num(values))
    return (jnp.maximum(values, -2 * values) * jnp.linspace(1, 2, len(values))).sum()
