"""Measure one update in this process, and print the figures as JSON.

Peak memory belongs to a whole process, so each measurement needs a new one.
"""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax

from benchmarks import list_baseline
from pola_eqx import GRU, POLA, CoinGame, ContributionGame, Game, Population, Sampled
from pola_eqx.program import count_equations

OUTER_STEPS = 2

# Each size is a game for so many agents, the batch, the hidden units and the inner steps.
SIZES: dict[str, tuple[Callable[..., Game], int, int, int]] = {
    "small": (partial(ContributionGame, rounds=10, observation="own_and_share"), 32, 16, 2),
    "ipd": (ContributionGame, 2000, 64, 2),
    "coin": (CoinGame, 1000, 64, 4),
}


def programs(size: str, agents: int, code: str) -> list[tuple[Callable[..., Any], tuple]]:
    """The functions that make up one update, each with its arguments."""
    make_game, batch, hidden, inner_steps = SIZES[size]
    game, network, key = make_game(agents=agents), partial(GRU, hidden=hidden), jax.random.key(0)
    learner = POLA(estimator=Sampled(batch=batch), inner_steps=inner_steps, outer_steps=OUTER_STEPS)
    population = eqx.filter_jit(Population.create)(game, policy=network, critic=network, key=key)
    if code == "batched":
        return [
            (POLA.step, (learner, game, eqx.filter_jit(learner.init)(game, population, key), key))
        ]
    arguments = game, learner, population.unstack()
    return [
        (partial(list_baseline.update_agent, shaper=i, key=key), arguments) for i in range(agents)
    ]


def measure(size: str, agents: int, code: str) -> dict[str, float]:
    jobs = jax.block_until_ready(programs(size, agents, code))
    start = time.perf_counter()
    traced = [jax.jit(function).trace(*arguments) for function, arguments in jobs]
    lowered = [program.lower() for program in traced]
    trace_end = time.perf_counter()
    compiled = [program.compile() for program in lowered]
    compile_end = time.perf_counter()

    updates = []
    for _ in range(4):
        update_start = time.perf_counter()
        for program, (_, arguments) in zip(compiled, jobs, strict=True):
            jax.block_until_ready(program(*arguments))
        updates.append(time.perf_counter() - update_start)

    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {
        "trace_seconds": trace_end - start,
        "compile_seconds": compile_end - start,
        "equations": sum(count_equations(program.jaxpr.jaxpr) for program in traced),
        "step_seconds": min(updates) / OUTER_STEPS,
        "peak_megabytes": (on_device or resident * (1 if sys.platform == "darwin" else 1024)) / 1e6,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--agents", type=int, default=2)
    parser.add_argument("--code", choices=["batched", "list"], default="batched")
    jax.config.update("jax_enable_compilation_cache", False)
    print(json.dumps(measure(**vars(parser.parse_args()))))
