"""The learner against numbers from the official code. Each file's `schema` explains the cases."""

import json
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import (
    GRU,
    LOLA,
    POLA,
    Agent,
    CoinGame,
    ContributionGame,
    Exact,
    Naive,
    Population,
    Sampled,
)
from tests.helpers import KEY, exact_values, large_step, seat_ordered, slow, step, with_seat_ordered

SAMPLED, EXACT = (
    json.loads((Path(__file__).parent / f"reference/{name}.json").read_text())
    for name in ("sampled", "exact")
)
TOLERANCE = 4
REPEATS = 8

LEAVES = {
    "encoder_weight": lambda network: network.encoder[0].weight,
    "encoder_bias": lambda network: network.encoder[0].bias,
    "weight_ih": lambda network: network.cell.weight_ih,
    "weight_hh": lambda network: network.cell.weight_hh,
    "bias": lambda network: network.cell.bias,
    "bias_n": lambda network: network.cell.bias_n,
    "head_weight": lambda network: network.head.weight,
    "head_bias": lambda network: network.head.bias,
}


def build(case):
    settings = case["settings"]
    sizes = {"agents": len(case["agents"]), "rounds": settings["rounds"]}
    game = {
        "contribution": lambda: ContributionGame(factor=settings["factor"], **sizes),
        "coin": lambda: CoinGame(**sizes),
    }[settings["game"]]()
    learner = POLA(
        estimator=Sampled(**{name: settings[name] for name in ("batch", "discount", "gae_lambda")}),
        **{
            name: value
            for name, value in settings.items()
            if name.startswith(("inner_", "outer_")) or name in ("critic_rate", "optimizer")
        },
    )

    def network(recorded, observation_space, outputs, key):
        return eqx.tree_at(
            lambda gru: [leaf(gru) for leaf in LEAVES.values()],
            GRU(observation_space, outputs, hidden=settings["hidden"], key=key),
            [jnp.array(recorded["before"][name], dtype=float) for name in LEAVES],
        )

    agents = [
        Agent.create(
            game,
            policy=partial(network, agent["policy"]),
            critic=partial(network, agent["critic"]),
            key=jax.random.key(0),
        )
        for agent in case["agents"]
    ]
    return game, learner, learner.init(game, Population.stack(agents), jax.random.key(0))


def weights(agent, part):
    return np.concatenate([np.ravel(leaf(getattr(agent, part))) for leaf in LEAVES.values()])


def recorded(entry):
    return np.concatenate([np.ravel(entry[name]) for name in LEAVES])


@pytest.fixture
def coarse_products(monkeypatch):
    """Matrix products round their factors to 11 bits, as a GPU's do unless they are told not to."""
    bind, rounded = jax.lax.dot_general_p.bind, []

    def rounding_bind(*factors, precision, **rest):
        if precision == (jax.lax.Precision.HIGH,) * 2 and factors[0].dtype == jnp.float32:
            factors = [jax.lax.reduce_precision(each, 8, mantissa_bits=10) for each in factors]
            rounded.append(precision)
        return bind(*factors, precision=precision, **rest)

    monkeypatch.setattr(jax.lax.dot_general_p, "bind", rounding_bind)
    with jax.default_matmul_precision("high"):
        yield rounded


@pytest.mark.slow
def test_coarse_products_keep_the_update_within_tolerance(coarse_products):
    test_update_matches_the_official_code(SAMPLED["cases"][0])
    assert coarse_products


@pytest.mark.parametrize(
    "case",
    [SAMPLED["cases"][0], *map(slow, SAMPLED["cases"][1:])],
    ids=lambda case: case["settings"]["game"],
)
def test_update_matches_the_official_code(case):
    game, learner, before = build(case)
    afters = [
        large_step(learner, game, before, key)[0]
        for key in jax.random.split(jax.random.key(1), REPEATS)
    ]

    scores = {}
    for index, agent in enumerate(case["agents"]):
        for part in ("policy", "critic"):
            after = np.mean([weights(population[index], part) for population in afters], axis=0)
            error = after - weights(before[index], part) - recorded(agent[part]["change_mean"])
            spread = recorded(agent[part]["change_sd"]) * np.sqrt(
                1 / REPEATS + 1 / case["settings"]["repeats"]
            )
            scores[index, part] = float(np.linalg.norm(error) / np.linalg.norm(spread))
    print(scores)
    assert all(score <= TOLERANCE for score in scores.values()), scores


def proximal(s):
    return partial(
        POLA,
        inner_steps=1,
        inner_rate=s["eta"],
        outer_beta=s["beta_out"],
        outer_steps=s["max_iters"],
        outer_tolerance=s["threshold"],
    )


RULES = {
    "naive_step": lambda s: Naive,
    "lola_step": lambda s: partial(LOLA, inner_rate=s["eta"]),
    "lola_taylor_step": lambda s: partial(LOLA, inner_rate=s["eta"], form="taylor"),
    "inner_prox_step": lambda s: partial(
        POLA,
        inner_rate=s["eta"],
        inner_steps=s["inner_steps"],
        inner_beta=s["beta_in"],
        outer_steps=1,
    ),
    "outer_pola_converged": proximal,
    "outer_pola_default_stop": proximal,
}
TOLERANCES = EXACT["schema"]["suggested_abs_tolerance"]
each_exact_case = pytest.mark.parametrize(
    "case", EXACT["cases"], ids=lambda case: f"N={case['n_players']} f={case['factor']}"
)


def exact_setting(case):
    game = ContributionGame(agents=case["n_players"], factor=case["factor"])
    return game, Exact(discount=case["gamma"]), with_seat_ordered(game, case["logits"])


@each_exact_case
def test_exact_values_match_the_official_code(float64, case):
    game, estimator, population = exact_setting(case)
    close = partial(np.testing.assert_allclose, rtol=0, atol=TOLERANCES["values_and_single_steps"])
    joint = jnp.array([["DC".index(letter) for letter in state] for state in case["states"][:-1]])
    close(jax.vmap(game.rewards)(joint).T, case["rewards"])
    close(exact_values(game, estimator, population.agents.policy), case["values"])
    assert {name for name, entry in case.items() if isinstance(entry, dict)} == RULES.keys()


@each_exact_case
@pytest.mark.parametrize("name", RULES)
def test_exact_update_matches_the_official_code(float64, case, name):
    (game, estimator, population), expected = exact_setting(case), case[name]
    learner = RULES[name](expected)(estimator=estimator, optimizer="sgd", outer_rate=expected["lr"])
    after, metrics = step(learner, game, learner.init(game, population, KEY))

    tolerance = TOLERANCES.get(name, TOLERANCES["values_and_single_steps"])
    close = partial(np.testing.assert_allclose, rtol=0, atol=tolerance)
    close(seat_ordered(game, after), expected["new_logits"])
    close(exact_values(game, estimator, after.agents.policy), expected["new_values"])
    if expected.get("threshold"):
        assert metrics["outer_steps"].tolist() == expected["iterations"]


@each_exact_case
def test_coarse_products_do_not_touch_an_exact_update(coarse_products, case):
    (game, estimator, population), expected = exact_setting(case), case["lola_step"]
    learner = LOLA(
        estimator=estimator, inner_rate=expected["eta"], optimizer="sgd", outer_rate=expected["lr"]
    )
    after, _ = step(learner, game, learner.init(game, population, KEY))
    # In single precision, since no device rounds a product of doubles.
    np.testing.assert_allclose(seat_ordered(game, after), expected["new_logits"], atol=1e-3)
    assert not coarse_products
