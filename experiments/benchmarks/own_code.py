"""Time a researcher's own optimiser, network and environment against the built-in way."""

import contextlib
import time
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jaxmarl
import optax
from flax import nnx
from jaxtyping import Array

import pola_eqx as pe

HIDDEN, REPEATS, ENVIRONMENT = 32, 7, "MPE_simple_spread_v3"
CHAIN = "chain(clip_by_global_norm(0.5), adamw(cosine_decay_schedule(rate, 1000)))"


class LinenMLP(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return nn.Dense(self.outputs)(nn.relu(nn.Dense(HIDDEN)(x)))


class NnxMLP(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(inputs, HIDDEN, rngs=rngs)
        self.head = nnx.Linear(HIDDEN, outputs, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return self.head(nnx.relu(self.hidden(x)))


class LinenGRU(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, carry: Array, x: Array) -> tuple[Array, Array]:
        carry, x = nn.GRUCell(HIDDEN)(carry, nn.relu(nn.Dense(HIDDEN)(x)))
        return carry, nn.Dense(self.outputs)(x)


class Case(NamedTuple):
    game: pe.Game
    rule: pe.Learner
    policy: Any
    critic: Any = None  # by default, like the policy
    debug_nans: bool = False


def comparisons() -> dict[str, tuple[Case, dict[str, Case]]]:
    """Return each built-in way, with the ways to compare with it."""
    sampled, mlp = partial(pe.Sampled, batch=128), partial(pe.MLP, hidden=HIDDEN, depth=1)
    pola = partial(pe.POLA, estimator=sampled(), outer_steps=1, keep_optimizer_state=True)
    ppo = partial(pe.PPO, estimator=sampled())
    recurrent = Case(pe.ContributionGame(rounds=20), pola(), partial(pe.GRU, hidden=HIDDEN))
    coin = Case(pe.CoinGame(rounds=20), ppo(), mlp)
    spread = Case(pe.JaxMARL(ENVIRONMENT, agents=3), ppo(), mlp)
    return {
        "POLA, GRUs": (
            recurrent,
            {
                "optax.adam": recurrent._replace(rule=pola(optimizer=optax.adam)),
                "linen": recurrent._replace(
                    policy=partial(pe.Adapter, module=LinenGRU, memory=HIDDEN)
                ),
            },
        ),
        "PPO, MLPs": (
            coin,
            {
                "optax.adam": coin._replace(rule=ppo(optimizer=optax.adam)),
                "clipping, a schedule and adamw": coin._replace(rule=ppo(optimizer=CHAIN)),
                "linen": coin._replace(policy=partial(pe.Adapter, module=LinenMLP)),
                "nnx": coin._replace(policy=partial(pe.Adapter, module=NnxMLP)),
                "prosociality": coin._replace(rule=ppo(estimator=sampled(prosociality=0.5))),
                "jax_debug_nans": coin._replace(debug_nans=True),
            },
        ),
        "PPO, spread": (
            spread,
            {
                "an environment object": spread._replace(
                    game=pe.JaxMARL(jaxmarl.make(ENVIRONMENT), agents=3)
                ),
                "a central critic": spread._replace(
                    critic=partial(pe.Central, network=mlp, seats=3)
                ),
            },
        ),
    }


def timer(case: Case) -> Any:
    """Return a function that times ten updates."""
    key, (game, rule, policy, critic, debug_nans) = jax.random.key(0), case
    agents = pe.Population.create(game, policy=policy, critic=critic or policy, key=key)
    state = jax.block_until_ready(pe.TrainState.create(game, rule, agents, key))

    def seconds() -> float:
        began = time.perf_counter()
        with jax.debug_nans(True) if debug_nans else contextlib.nullcontext():
            jax.block_until_ready(pe.train(game, rule, state, 10))
        return time.perf_counter() - began

    return seconds


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    for title, (built_in, own) in comparisons().items():
        timers = {name: timer(case) for name, case in ({"built in": built_in} | own).items()}
        first = {}
        for name, seconds in timers.items():
            jax.clear_caches()  # so that no case profits from the traces of another
            first[name] = seconds()
        # In turns, so that a slow spell of the machine meets every case.
        rounds = [{name: each() for name, each in timers.items()} for _ in range(REPEATS + 1)][1:]
        best = {name: min(each[name] for each in rounds) for name in timers}
        for name in timers:
            compiling, base = (first[x] - best[x] for x in (name, "built in"))
            print(
                f"{title}, {name}: compile {compiling:.1f} s ({compiling / base:.2f}), update "
                f"{100 * best[name]:.1f} ms ({best[name] / best['built in']:.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
