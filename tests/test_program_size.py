"""No option may let the program grow with agents, rounds or steps."""

from functools import partial

import equinox as eqx
import jax
import pytest

from benchmarks import list_baseline
from benchmarks.measure import count_equations
from pola_eqx import (
    LOLA,
    MLP,
    POLA,
    CoinGame,
    ContributionGame,
    Naive,
    Population,
    Sampled,
    TrainState,
    evaluate,
    train,
)
from tests.helpers import KEY, SMALL_GRU, TABLE

SMALL = {"agents": 3, "rounds": 5, "outer_steps": 2, "inner_steps": 3, "updates": 2}
LARGE = {"agents": 67, "rounds": 53, "outer_steps": 199, "inner_steps": 7, "updates": 101}

OPTIONS = {
    "published": {},
    "coin": {"game": partial(CoinGame, grid=11), "network": partial(MLP, hidden=5)},
    "table, turns": {
        "game": partial(ContributionGame, observation="share"),
        "network": TABLE,
        "order": "turns",
    },
    "no critic, reverse kl, sgd": {
        "game": partial(ContributionGame, observation="own_and_share"),
        "critic": False,
        "estimator": Sampled(reverse_kl=True),
        "optimizer": "sgd",
    },
    "kept state, fixed inner critics": {
        "network": partial(MLP, hidden=5),
        "keep_optimizer_state": True,
        "inner_critic_learns": False,
    },
    "lola": {"rule": LOLA},
    "naive": {"rule": Naive},
}


def equations(sizes, game=ContributionGame, network=SMALL_GRU, critic=True, rule=POLA, **options):
    game = game(agents=sizes["agents"], rounds=sizes["rounds"])
    steps = {name: sizes[name] for name in ("outer_steps", "inner_steps") if rule is POLA}
    learner = rule(**steps, **options)

    def run(key):
        population = Population.create(
            game, policy=network, critic=network if critic else None, key=key
        )
        state = TrainState.create(game, learner, population, key)
        state, metrics = train(game, learner, state, sizes["updates"])
        return metrics, evaluate(game, state.population, key)

    return count_equations(jax.make_jaxpr(run)(KEY).jaxpr)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_the_program_is_the_same_size_for_any_agents_rounds_and_steps(options):
    assert equations(SMALL, **options) == equations(LARGE, **options)


def test_the_count_does_see_a_python_loop_over_agents():
    def listed(agents):
        game = ContributionGame(agents=agents)
        population = Population.create(game, policy=TABLE, key=KEY).unstack()
        jaxpr, *_ = eqx.filter_make_jaxpr(list_baseline.update)(
            game, POLA(inner_steps=0), population, KEY
        )
        return count_equations(jaxpr.jaxpr)

    assert listed(3) > 1.5 * listed(2)
