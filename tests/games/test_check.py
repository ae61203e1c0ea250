import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    AxisError,
    ChickenCoop,
    CoinGame,
    ContributionGame,
    GameError,
    Identified,
    Lineup,
    MatrixGame,
    ObservationSpace,
    Sampled,
    Transition,
    Trembling,
    check_game,
    evaluate,
)
from pola_eqx.games.base import Unconditional
from tests.helpers import KEY, Countdown, ShortChanged, population_for


@pytest.mark.parametrize(
    "game",
    [
        ContributionGame(),
        ContributionGame(observation="own_and_share"),
        MatrixGame(payoffs=np.ones((3, 3, 3, 3)), agents=3),
        CoinGame(),
        CoinGame(agents=3, grid=2),
        ChickenCoop(agents=4),
        Countdown(),  # whose rewards are NaN once it has ended
    ],
    ids=lambda game: type(game).__name__,
)
def test_sound_games_pass(game):
    check_game(game)  # which raises for each of the `FAULTS` below


def broken(**members):
    return type("Broken", (Countdown,), members)(rounds=3)


def space(*arguments):
    return property(lambda self: ObservationSpace(*arguments))


def stepping(state=lambda s: s + 1, rewards=lambda s: jnp.ones(2)):
    return lambda self, s, actions, key: Transition(state(s), rewards(s))


CALLS = itertools.count()
FAULTS = {
    "rewards of shape (1,)": ShortChanged,
    "observations of shape (2, 1)": lambda: broken(observation_space=space(2)),
    "from 0 to 1, but is 2 for [2.0]": lambda: broken(observation_space=space(1, 2, (1,))),
    "symmetric must be a @property": lambda: broken(symmetric=lambda self: False),
    "scripted must be a method": lambda: broken(scripted=property(lambda self: {})),
    "the same number": lambda: broken(observation_space=space(1, 4, (0,))),
    "an entry for each of the 1 features": lambda: broken(observation_space=space(1, 4, (1, 1))),
    "the listing": lambda: broken(observation_space=space(1, 3, (1,), ((0.0,), (2.0,), (1.0,)))),
    "int32[] from reset but float32[] from step": lambda: broken(step=stepping(lambda s: s + 0.5)),
    "rewards are not always finite": lambda: broken(
        step=stepping(rewards=lambda s: jnp.ones(2) / s)
    ),
    "draw all chance from `key`": lambda: broken(
        step=stepping(rewards=lambda s: jnp.full(2, next(CALLS)))
    ),
    "rewards must have an entry for each seat": lambda: broken(
        step=stepping(rewards=lambda s: 1.0)
    ),
    "done must be one flag": lambda: broken(
        step=lambda self, s, actions, key: Transition(s, [0, 1], actions > 0)
    ),
    "must return a Transition, got a tuple": lambda: broken(step=lambda self, s, a, key: (s, a)),
    "observation_space must be a @property": lambda: broken(observation_space=lambda self: None),
    "observations are not always finite": lambda: broken(
        step=stepping(), observe=lambda self, s: jnp.full((2, 1), jnp.where(s == 3, jnp.nan, s))
    ),
    "true for what is allowed, and not floats": lambda: broken(
        action_masks=lambda self, s: jnp.tile(jnp.array([0, 0, -jnp.inf]), (2, 1))
    ),
    "must give each seat 3 flags": lambda: broken(action_masks=lambda self, s: jnp.eye(2) > 0),
    "too large for the floats": lambda: broken(
        observation_space=space(1), observe=lambda self, s: jnp.full((2, 1), 2**24 + 1)
    ),
    "for a dictionary, make the space with": lambda: broken(observe=lambda self, s: {"round": s}),
    "rewards must be an array with an entry for each seat, got a dict": lambda: broken(
        step=stepping(rewards=lambda s: {"first": 1.0, "second": 0.0})
    ),
    "metrics must be a dictionary": lambda: broken(
        step=lambda self, s, actions, key: Transition(s, actions, metrics=actions)
    ),
    "each part of a state must be an array": lambda: broken(reset=lambda self, key: "start"),
    "Python or NumPy integer": lambda: broken(actions=2.0),
    "lazy must be a Network": lambda: broken(scripted=lambda self: {"lazy": lambda seen: 0}),
    "have no folder, got '../own.png'": lambda: broken(figures=lambda self: {"../own.png": print}),
    "at_table must return a Game": lambda: broken(at_table=lambda self, identities: None),
    "use jnp.where": lambda: broken(step=stepping(lambda s: s if s > 1 else s + 1)),
    "lazy returns 2 logits for 3 actions": lambda: broken(
        scripted=lambda self: {"lazy": Unconditional(0, 2)}
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named_in_a_line(message):
    with pytest.raises(GameError) as raised:
        check_game(FAULTS[message]())
    assert message in str(raised.value)
    assert str(raised.value).count("\n") == 1


@pytest.mark.parametrize(
    "message",
    [
        "for a dictionary, make the space with",
        "use jnp.where",
        "each part of a state must be an array",
    ],
)
def test_an_unchecked_game_fails_as_briefly_in_play(message):
    lineup = Lineup(Unconditional(0, 3), Unconditional(0, 3), 0)
    for game in (FAULTS[message](), Identified(FAULTS[message](), 3)):
        with pytest.raises(AxisError, match=message) as raised:
            Sampled(batch=2).play(game, lineup, KEY)
        assert "\n" not in str(raised.value)


def test_numpy_values_and_junk_after_the_end_are_accepted():
    def observe(self, state):
        return jnp.full((2, 1), jnp.where(state < self.length, state, jnp.nan))

    game = broken(actions=property(lambda self: np.int64(3)), symmetric=np.True_, observe=observe)
    check_game(game)
    population = population_for(Trembling(game, 0.1))
    scores = evaluate(Trembling(game, 0.1), population, KEY, estimator=Sampled(batch=2))
    assert type(population.agents.actions) is int and np.isfinite(scores["self_play"]).all()
