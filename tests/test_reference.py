"""The learner against numbers from the official code. The file's `schema` explains the cases."""

import json
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import GRU, POLA, Agent, CoinGame, ContributionGame, Population, Sampled

CASES = json.loads((Path(__file__).parent / "reference/sampled.json").read_text())["cases"]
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
            game.observation_space,
            game.actions,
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


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["settings"]["game"])
def test_update_matches_the_official_code(case):
    game, learner, before = build(case)
    step = eqx.filter_jit(learner.step)
    afters = [step(game, before, key)[0] for key in jax.random.split(jax.random.key(1), REPEATS)]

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
