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
from pola_eqx import (
    GRU,
    POLA,
    AdvantageAlignment,
    ContributionGame,
    Pool,
    Population,
    Sampled,
    evaluate,
)
from pola_eqx.core.compiling import compile_quickly
from pola_eqx.diagnostics.diagnosis import planned_bytes
from pola_eqx.diagnostics.equations import count_equations

CODES = {
    "pola": "POLA",
    "list": "POLA on a list, static agent number",
    "advantage_alignment": "Advantage Alignment",
    "pool": "POLA in a pool, two at a table",
    "pool_scoring": "Scoring that pool",
}
IN_A_POOL = ("pool", "pool_scoring")
SECONDS_OF_CALLS = 3


def programs(agents: int, code: str) -> list[tuple[Callable[..., Any], tuple]]:
    """The functions that make up one step of all agents, each with its arguments."""
    seats = 2 if code in IN_A_POOL else agents
    game = ContributionGame(agents=seats, rounds=10, observation="own_and_share")
    network, estimator, key = partial(GRU, hidden=16), Sampled(batch=32), jax.random.key(0)
    learner = POLA(estimator=estimator, inner_steps=2, outer_steps=1)
    population = eqx.filter_jit(Population.create)(
        game, policy=network, critic=network, count=agents, key=key
    )
    if code == "pool_scoring":
        return [
            (partial(evaluate, estimator=Sampled(batch=256), vs_copy=True), (game, population, key))
        ]
    rules = {
        "pola": learner,
        "advantage_alignment": AdvantageAlignment(estimator=estimator),
        "pool": Pool(learner, past=1),
    }
    if code in rules:
        rule = rules[code]
        population = eqx.filter_jit(rule.init)(game, population, key)
        return [(type(rule).step, (rule, game, population, key))]
    arguments = game, learner, population.unstack()
    return [
        (partial(list_baseline.update_agent, shaper=i, key=key), arguments) for i in range(agents)
    ]


def peak_megabytes() -> float:
    """The most that this process has held, on its accelerator if it has one."""
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return (on_device or resident * (1 if sys.platform == "darwin" else 1024)) / 1e6


def measure(agents: int, code: str) -> dict[str, float]:
    jobs = jax.block_until_ready(programs(agents, code))
    start = time.perf_counter()
    traced = [jax.jit(function).trace(*arguments) for function, arguments in jobs]
    compiled = [compile_quickly(program) for program in traced]
    compile_end = time.perf_counter()

    updates = []
    while sum(updates) < SECONDS_OF_CALLS:
        update_start = time.perf_counter()
        for program, (_, arguments) in zip(compiled, jobs, strict=True):
            jax.block_until_ready(program(*arguments))
        updates.append(time.perf_counter() - update_start)

    return {
        "compile_seconds": compile_end - start,
        "equations": sum(count_equations(program.jaxpr.jaxpr) for program in traced),
        "step_seconds": min(updates),
        "peak_megabytes": peak_megabytes(),
        "buffer_megabytes": max(planned_bytes(each.memory_analysis()) for each in compiled) / 1e6,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=2)
    parser.add_argument("--code", choices=CODES, default="pola")
    jax.config.update("jax_enable_compilation_cache", False)
    print(json.dumps(measure(**vars(parser.parse_args()))))
