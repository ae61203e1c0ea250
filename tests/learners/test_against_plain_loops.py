"""The batched, scanned update equals the list-based one, draw for draw."""

import jax
import numpy as np
import pytest

from benchmarks import list_baseline
from pola_eqx import LOLA, POLA, CoinGame, ContributionGame, Naive, Sampled
from tests.helpers import KEY, TABLE, population_for, slow_except, step, weights

RATES = {"outer_rate": 0.1, "critic_rate": 0.05}
PROXIMAL = {"inner_rate": 0.5, "inner_beta": 2.0, "outer_beta": 3.0, "outer_steps": 3, **RATES}

# Between them the cases also cover every option.
CASES = {
    "N=2 K=0 adam, decay": (ContributionGame, 2, 0, {"outer_rate_decay": 0.8}),
    "N=2 K=1 coin": (CoinGame, 2, 1, {"optimizer": "sgd"}),
    "N=2 K=2 reverse kl": (ContributionGame, 2, 2, {"optimizer": "sgd", "reverse_kl": True}),
    "N=2 K=3 fixed inner critics": (
        ContributionGame,
        2,
        3,
        {"optimizer": "sgd", "inner_critic_learns": False},
    ),
    "N=3 K=0 turns": (ContributionGame, 3, 0, {"optimizer": "sgd", "order": "turns"}),
    "N=3 K=1 no critic": (ContributionGame, 3, 1, {"optimizer": "sgd", "critic": None}),
    "N=3 K=2 no critic": (ContributionGame, 3, 2, {"optimizer": "sgd", "critic": None}),
    "N=3 K=3": (ContributionGame, 3, 3, {"optimizer": "sgd"}),
}


@pytest.mark.parametrize("name", slow_except(CASES, "N=2 K=0 adam, decay", "N=3 K=2 no critic"))
def test_pola_equals_plain_loops(name):
    game, agents, inner_steps, options = CASES[name]
    options, game = dict(options), game(agents=agents, rounds=5)
    estimator = Sampled(
        batch=37, discount=0.9, gae_lambda=0.7, reverse_kl=options.pop("reverse_kl", False)
    )
    critic = options.pop("critic", TABLE)
    learner = POLA(estimator=estimator, inner_steps=inner_steps, **PROXIMAL, **options)
    before = population_for(game, learner, critic=critic)

    after, _ = step(learner, game, before)
    listed = before.unstack()
    if inner_steps == 0:
        plain = dict(enumerate(list_baseline.update(game, learner, listed, KEY)))
    else:  # The plain loops compile anew for each seat, so the cases take turns at the seats.
        seat = inner_steps % agents
        key = jax.random.split(KEY, agents)[seat]
        plain = {seat: list_baseline.update_agent(game, learner, listed, seat, key)}
    for seat, agent in plain.items():
        assert np.abs(weights(agent) - weights(before[seat])).max() > 0.01
        np.testing.assert_allclose(weights(after[seat]), weights(agent), atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "inner_steps", "own"), [(Naive, 0, {}), (LOLA, 1, {"inner_rate": 0.5})]
)
def test_naive_and_lola_are_pola_without_its_loops(rule, inner_steps, own):
    game = ContributionGame(rounds=5)
    shared = {"estimator": Sampled(batch=7), "optimizer": "sgd", **RATES, **own}
    pola = POLA(inner_steps=inner_steps, outer_steps=1, inner_beta=0, outer_beta=0, **shared)
    before = population_for(game, pola)
    expected, actual = (step(learner, game, before)[0] for learner in (pola, rule(**shared)))
    np.testing.assert_allclose(weights(actual.agents), weights(expected.agents), atol=1e-6)
