"""Every rule on every kind of game."""

from functools import partial

import equinox as eqx
import jax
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
    GameError,
    LookAhead,
    Modelling,
    Naive,
    ResponseShaping,
    Sampled,
    SettingError,
    check_game,
)
from tests.helpers import exact_values, flat, population_for, slow_except, step
from tests.kinds_of_games import Bazaar, Dropout, Fenced, Waiting

NETWORK = partial(MLP, hidden=5)
GAMES = {
    "masks and images": (Fenced(rounds=3), partial(CNN, channels=2, hidden=5, recurrent=True)),
    "parts and dictionaries": (Bazaar(rounds=3), partial(Dropout, hidden=5)),
    "a fork's distribution": (Waiting(rounds=3), NETWORK),
}
MASKS, PARTS, FORK = GAMES
SHARED = {"estimator": Sampled(batch=502, gae_lambda=1), "outer_rate": 0.03}
# Each rule, and the game in which it is run. Shaping is weak, so that a step must pay at once.
RULES = {
    "pola": (POLA(outer_steps=2, inner_rate=0.01, **SHARED), FORK),
    "lola": (LOLA(inner_rate=0.01, **SHARED), PARTS),
    "look ahead": (LookAhead(inner_rate=0.01, **SHARED), MASKS),
    "sos": (SOS(inner_rate=0.01, **SHARED), FORK),
    "modelling": (Modelling(Naive(**SHARED), policy=NETWORK, critic=NETWORK, batches=1), FORK),
    "ppo": (PPO(minibatches=2, entropy_bonus=0.01, **SHARED), PARTS),
    "alignment": (AdvantageAlignment(standardize=True, shaping_weight=0.01, **SHARED), FORK),
    "loqa": (LOQA(shaping_weight=0.01, **SHARED), MASKS),
    "response shaping": (
        ResponseShaping(response_weight=50, shaping_weight=0.01, hidden=8, **SHARED),
        PARTS,
    ),
    "exploring ppo": (PPO(exploration=0.3, **SHARED), MASKS),
}
NEED_DISCRETE = "loqa", "exploring ppo"


@pytest.mark.slow
@pytest.mark.parametrize("name", slow_except(RULES, "alignment", "loqa"))
def test_a_step_pays_each_agent_more_than_the_opposite_step(name):
    rule, kind = RULES[name]
    game, policy = GAMES[kind]
    before = population_for(game, rule, policy, NETWORK)
    after, metrics = step(rule, game, before)
    assert np.isfinite(flat(after)).all() and np.isfinite(flat(metrics)).all()

    def earned(seat, sign):
        def moved(old, new):
            return old.at[seat].add(sign * (new - old)[seat]) if eqx.is_inexact_array(old) else old

        policies = jax.tree.map(moved, before.agents.policy, after.agents.policy)
        return exact_values(game, Sampled(batch=4001), policies)[seat]

    for seat in range(game.agents):
        assert earned(seat, 1) > earned(seat, -1)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in RULES if name not in NEED_DISCRETE])
def test_a_rule_takes_the_other_kinds_of_game(name):
    rule, run_already = RULES[name]
    for game, policy in (GAMES[kind] for kind in GAMES if kind != run_already):
        before = eqx.filter_eval_shape(population_for, game, rule, policy, NETWORK)
        after, _ = eqx.filter_eval_shape(step, rule, game, before)
        assert eqx.tree_equal(after, before)


@pytest.mark.parametrize("name", NEED_DISCRETE)
def test_a_rule_for_discrete_actions_says_what_it_needs(name):
    with pytest.raises(SettingError, match="needs discrete actions, but those of Bazaar are Comp"):
        population_for(Bazaar(), RULES[name][0], NETWORK, NETWORK)


@pytest.mark.parametrize("kind", slow_except(GAMES, PARTS))
def test_check_game_finds_no_fault_in_these_games(kind):
    try:
        check_game(GAMES[kind][0])
    except GameError as error:
        pytest.fail(str(error))
