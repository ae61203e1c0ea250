"""Every rule on every kind of game."""

from functools import partial

import numpy as np
import pytest

from pola_eqx import (
    CNN,
    LOLA,
    LOQA,
    MLP,
    POLA,
    PPO,
    SOS,
    AdvantageAlignment,
    LookAhead,
    Modelling,
    Naive,
    Sampled,
    SettingError,
    check_game,
)
from tests.helpers import flat, population_for, step
from tests.kinds_of_games import Bazaar, Dropout, Fenced, Waiting

SMALL, NETWORK = Sampled(batch=6), partial(MLP, hidden=5)
GAMES = {
    "masks and images": (Fenced(rounds=3), partial(CNN, channels=2, hidden=5, recurrent=True)),
    "parts and dictionaries": (Bazaar(rounds=3), partial(Dropout, hidden=5)),
    "a fork's distribution": (Waiting(rounds=3), NETWORK),
}
RULES = [
    POLA(estimator=SMALL, outer_steps=2),
    LOLA(estimator=SMALL),
    LookAhead(estimator=SMALL),
    SOS(estimator=SMALL),
    Modelling(Naive(estimator=SMALL), policy=NETWORK, critic=NETWORK, batches=1),
    PPO(estimator=SMALL, minibatches=2, entropy_bonus=0.1),
    AdvantageAlignment(estimator=SMALL, standardize=True),
]
NEED_DISCRETE = [LOQA(estimator=SMALL), PPO(estimator=SMALL, exploration=0.3)]


def name_of(rule):
    return type(rule).__name__


def assert_learns(rule, game, policy):
    before = population_for(game, rule, policy, NETWORK)
    after, metrics = step(rule, game, before)
    assert np.isfinite(flat(after)).all() and np.isfinite(flat(metrics)).all()
    for old, new in zip(before, after, strict=True):
        assert (flat(old.policy) != flat(new.policy)).any()


@pytest.mark.parametrize("kind", GAMES)
@pytest.mark.parametrize("rule", RULES, ids=name_of)
def test_a_rule_takes_any_kind_of_game(rule, kind):
    assert_learns(rule, *GAMES[kind])


@pytest.mark.parametrize("rule", NEED_DISCRETE, ids=name_of)
def test_a_rule_for_discrete_actions_takes_masks_and_says_what_it_needs(rule):
    assert_learns(rule, *GAMES["masks and images"])
    with pytest.raises(SettingError, match="needs discrete actions, but those of Bazaar are Comp"):
        population_for(Bazaar(), rule, NETWORK, NETWORK)


@pytest.mark.parametrize("kind", GAMES)
def test_these_games_are_valid(kind):
    assert check_game(GAMES[kind][0]) is None
