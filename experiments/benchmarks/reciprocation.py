"""Count the agents of a prisoner's dilemma run that reciprocate, with strangers too.

A run's own `success` cannot ask how an agent fares with those of another seed. This does.
"""

import argparse
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx import ContributionGame, Population, evaluate, load_metrics, load_population

GAME = ContributionGame(rounds=50)
BARS = {"self_play": 0.31, "vs_stranger": 0.31, "vs_tit_for_tat": 0.31, "vs_always_defect": -0.05}
STRANGERS = 2


@eqx.filter_jit
def with_strangers(
    own: Population, other: Population, key: PRNGKeyArray
) -> Float[Array, "agent stranger"]:
    """Each agent's reward per round with the other seed's agents at its own place and the next."""
    both = Population.mix([own, other])
    agents = jnp.repeat(jnp.arange(len(own)), STRANGERS)
    strangers = (agents + jnp.tile(jnp.arange(STRANGERS), len(own))) % len(other)
    pairs = jnp.stack([agents, len(own) + strangers], axis=1)
    rewards = jax.lax.map(lambda pair: evaluate(GAME, both[pair], key)["self_play"][0], pairs)
    return rewards.reshape(len(own), STRANGERS)


def main(folders: list[Path]) -> None:
    seeds, populations = [], []
    for folder in folders:
        for seed in np.unique(load_metrics(folder)["seed"]).tolist():
            seeds.append(seed)
            populations.append(load_population(folder, seed=seed))
    if len(set(seeds)) < max(len(seeds), 2):
        raise SystemExit(f"expected two or more seeds that all differ, got {seeds}")
    key, whole_seeds = jax.random.key(0), 0
    for seed, own, other in zip(seeds, populations, populations[1:] + populations[:1], strict=True):
        scores = evaluate(GAME, own, key)
        scores["vs_stranger"] = with_strangers(own, other, key).min(axis=1)
        reciprocates = np.all([scores[name] >= bar for name, bar in BARS.items()], axis=0)
        whole_seeds += reciprocates.all()
        worst = ", ".join(f"{name} {scores[name].min():z.3f}" for name in BARS)
        print(f"seed {seed}: {reciprocates.sum()} of {len(own)} reciprocate; at worst {worst}")
    print(f"Every agent reciprocates in {whole_seeds} of {len(seeds)} seeds.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR")
    main(**vars(parser.parse_args()))
