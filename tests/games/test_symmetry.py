"""Which games claim to be symmetric, and whether `check_game` tells true claims from false ones."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

from pola_eqx import (
    Chicken,
    ChickenCoop,
    CoinGame,
    ContributionGame,
    Cournot,
    Donation,
    Fishery,
    GameError,
    GameWrapper,
    Gifts,
    Identified,
    MatrixGame,
    Messages,
    Negotiation,
    Punishment,
    RandomMatrixGame,
    Ring,
    SocialDilemma,
    Society,
    Transition,
    Trembling,
    Trust,
    check_game,
)
from tests.helpers import Countdown, slow_except

SYMMETRIC = {
    "contribution": lambda: ContributionGame(agents=3),
    "share": lambda: ContributionGame(agents=5, observation="share"),
    "donation": Donation,
    "matrix": lambda: MatrixGame("three_player_dilemma", agents=3),
    "random_matrix": lambda: RandomMatrixGame("stag_hunt", "snowdrift"),
    "dilemma": lambda: SocialDilemma(agents=3, table="snowdrift"),
    "cournot": lambda: Cournot(agents=7, rounds=20),
    "negotiation": Negotiation,
    "coin": lambda: CoinGame(agents=3, rounds=10),
    "chicken": Chicken,
    "wrapper": lambda: GameWrapper(Donation()),
    "identified": lambda: Identified(ContributionGame(agents=3, rounds=5), 5),
    "trembling": lambda: Trembling(ContributionGame(agents=3), 0.1),
    "rarely_trembling": lambda: Trembling(Donation(), 1e-5),
    "gifts": lambda: Gifts(ContributionGame(agents=3), 1),
    "punishment": lambda: Punishment(ContributionGame(agents=3), 2, 1),
    "messages": lambda: Messages(ContributionGame(agents=3), 3),
    "society": lambda: Society(Identified(Donation(rounds=8), 5), 5, norm="stern_judging"),
    "choose": lambda: Society(Donation(rounds=8), 5, partners="choose", assessment="private"),
    "society_of_trust": lambda: Society(Trust(rounds=8), 3, partners="leave"),
}


def subclass(parent, **members):
    return type("Own", (parent,), members)


@pytest.mark.parametrize("name", slow_except(SYMMETRIC, "identified", "negotiation"))
def test_built_in_claims_hold(name):
    game = SYMMETRIC[name]()
    assert game.symmetric is True
    check_game(game)


def test_a_game_is_not_symmetric_unless_it_says_so():
    pennies = MatrixGame("matching_pennies")
    others = Countdown(), Trust(), Fishery(), ChickenCoop(agents=4), pennies, Identified(pennies, 3)
    assert not any(game.symmetric for game in (*others, Society(Donation(), 4, graph=Ring())))


def with_bonus(parent, bonus):
    def rewards(self, *arguments):
        return parent.rewards(self, *arguments) + bonus

    return subclass(parent, rewards=rewards)()


@pytest.mark.parametrize(
    "make",
    [
        lambda bonus: MatrixGame(jnp.tile(bonus, (2, 2, 1))),
        lambda bonus: Trembling(RandomMatrixGame("stag_hunt", jnp.tile(bonus, (2, 2, 1))), 0.1),
        lambda bonus: with_bonus(Donation, bonus),
        lambda bonus: with_bonus(CoinGame, bonus),
    ],
    ids=["matrix", "random_matrix", "repeated", "coin"],
)
def test_symmetry_can_be_asked_while_the_payoffs_are_traced(make):
    ask = jax.jit(jax.vmap(lambda bonus: make(bonus).symmetric))
    assert ask(jnp.array([[1.0, 1.0], [1.0, 0.0]])).tolist() == [True, False]


def test_a_claim_that_needs_no_traced_array_stays_a_python_bool():
    games = [make() for name, make in SYMMETRIC.items() if "matrix" not in name]
    constants = MatrixGame("stag_hunt"), with_bonus(Chicken, 1.0), with_bonus(CoinGame, 1.0)
    answers = eqx.filter_eval_shape(
        lambda games: [game.symmetric for game in (*games, *constants)], games
    )
    assert all(answer is True for answer in answers)


def claiming(**members):
    return subclass(Countdown, symmetric=True, **members)(rounds=3)


def paying(rewards):
    return lambda self, state, actions, key: Transition(state + 1, rewards(actions, key))


def only_in_seat_0(self, state):
    return jnp.ones((2, 3), bool).at[1, 2].set(False)


def in_turns(self, state):
    return jnp.tile(jnp.arange(2)[:, None] == state % 2, (1, 3))


FALSE_CLAIMS = {
    "one seat is paid more": (
        "rewards",
        lambda: claiming(step=paying(lambda actions, key: actions + jnp.array([0.01, 0]))),
    ),
    "each seat has its job": (
        "rewards",
        lambda: claiming(step=paying(lambda a, key: jnp.full(2, (a == jnp.arange(2)).all()))),
    ),
    "one seat is luckier": (
        "rewards",
        lambda: claiming(step=paying(lambda a, key: jax.random.bernoulli(key, jnp.r_[0.6, 0.4]))),
    ),
    "seats are shown": (
        "observations",
        lambda: claiming(observe=lambda self, state: jnp.arange(2.0)[:, None]),
    ),
    "one seat has an action more": ("masks", lambda: claiming(action_masks=only_in_seat_0)),
    "seats take turns": ("masks", lambda: claiming(action_masks=in_turns)),
    "one seat ends the game": (
        "lengths",
        lambda: claiming(step=lambda self, s, a, key: Transition(s + 1, jnp.zeros(2), a[0] == 0)),
    ),
    "coop": ("observations", lambda: subclass(ChickenCoop, symmetric=True)(agents=4)),
    "trembling trust": ("rewards", lambda: Trembling(subclass(Trust, symmetric=True)(), 0.1)),
}


@pytest.mark.parametrize(
    "name", slow_except(FALSE_CLAIMS, "each seat has its job", "one seat is luckier")
)
def test_false_claims_are_caught(name):
    changed, make = FALSE_CLAIMS[name]
    with pytest.raises(GameError, match=f"symmetric is true, but .*{changed}"):
        check_game(make())
