"""What an update costs when every agent at one table shapes all the others.

    python -m benchmarks.large_table --agents 64 --game own

Each agent has tables on four observations and follows LOLA's `shaping_term`, with batches of 256
episodes of 16 rounds. The game `own` is written here as a user would, with no listing. It needs no
`Society`, so the same file times any release. Use a new process for each size, for its peak memory.
"""

import argparse
import resource
import statistics
import time
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

import pola_eqx as pola

ROUNDS, BATCH = 16, 256
State = tuple[Int[Array, " agent"], Int[Array, " agent"]]  # each agent's label and partner


class Standing(pola.Game):
    """Random pairs make donations, and simple standing labels each donor good or bad."""

    @property
    def observation_space(self) -> pola.ObservationSpace:
        return pola.ObservationSpace(size=2, count=4, strides=(2, 1))

    @property
    def actions(self) -> int:
        return 2

    def reset(self, key: PRNGKeyArray) -> State:
        label_key, pair_key = jax.random.split(key)
        return jax.random.randint(label_key, (self.agents,), 0, 2), self._partners(pair_key)

    def observe(self, state: State) -> Float[Array, "agent 2"]:
        labels, partners = state
        return jnp.column_stack([labels, labels[partners]]).astype(float)

    def step(self, state: State, actions: Int[Array, " agent"], key: PRNGKeyArray) -> Any:
        labels, partners = state
        after = jnp.maximum(actions, 1 - labels[partners]), self._partners(key)
        return pola.Transition(after, actions[partners] - 0.2 * actions)

    def _partners(self, key: PRNGKeyArray) -> Int[Array, " agent"]:
        order = jax.random.permutation(key, self.agents)
        return order.at[order].set(order.reshape(-1, 2)[:, ::-1].ravel())


def make_game(name: str, agents: int) -> pola.Game:
    if name == "own":
        return Standing(agents=agents, rounds=ROUNDS)
    donation = pola.Donation(benefit=1, cost=0.2, rounds=ROUNDS)
    errors: dict[str, Any] = {"execution_error": 0.02, "assessment_error": 0.02}
    return pola.Society(donation, agents, norm="simple_standing", first_good=0.5, **errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=64)
    parser.add_argument("--game", choices=["own", "society"], default="own")
    parser.add_argument("--updates", type=int, default=9)
    options = parser.parse_args()

    game, key = make_game(options.game, options.agents), jax.random.key(0)
    learner = pola.LOLA(form="shaping_term", estimator=pola.Sampled(batch=BATCH, gae_lambda=0.5))
    population = pola.Population.create(game, policy=pola.Tabular, critic=pola.Tabular, key=key)
    population, step, seconds = learner.init(game, population, key), eqx.filter_jit(_step), []
    for update in range(options.updates + 1):
        start = time.perf_counter()
        population = jax.block_until_ready(step(learner, game, population, jax.random.key(update)))
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{options.agents} agents: {statistics.median(seconds[1:]):.3f} s an update, "
        f"{seconds[0]:.1f} s for the first, {peak:.2f} GB at the peak"
    )


def _step(
    learner: pola.Learner, game: pola.Game, population: pola.Population, key: PRNGKeyArray
) -> pola.Population:
    return learner.step(game, population, key)[0]


if __name__ == "__main__":
    main()
