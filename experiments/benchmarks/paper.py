"""Time shortened updates of the `paper_*` experiments, and project how long each would take."""

import argparse
import time

import jax

from pola_eqx import train
from pola_eqx.runs.experiment import load_experiment
from pola_eqx.runs.layers import shipped_experiments

OUTER_STEPS, FEW_BATCHES, MORE_BATCHES = 2, 1, 9


def update_seconds(name: str, overrides: list[str]) -> float:
    """One update, after a first that compiles it."""
    setup = load_experiment(name, overrides).setup
    state, _ = jax.block_until_ready(train(setup.game, setup.learner, setup.start(0), 1))
    began = time.perf_counter()
    state, _ = jax.block_until_ready(train(setup.game, setup.learner, state, 1))
    if state.failed.any():
        raise SystemExit(f"{name} went non-finite")
    return time.perf_counter() - began


def project(name: str) -> str:
    settings = load_experiment(name).settings
    steps, batches = settings.get("learner.outer_steps", 1), settings.get("opponents.batches", 0)
    shortened = [f"learner.outer_steps={OUTER_STEPS}"] if steps > 1 else []
    if batches:
        few, more = (
            update_seconds(name, [*shortened, f"opponents.batches={count}"])
            for count in (FEW_BATCHES, MORE_BATCHES)
        )
        batch = (more - few) / (MORE_BATCHES - FEW_BATCHES)
        shaping = few - FEW_BATCHES * batch
    else:
        batch, shaping = 0.0, update_seconds(name, shortened)
    step = shaping / min(steps, OUTER_STEPS)
    hours = settings["updates"] * (steps * step + batches * batch) / 3600
    modelling = f", {batch:.2f} s a batch of modelling" if batches else ""
    return f"{name}: {step:.2f} s an outer step{modelling}, {hours:.0f} hours in all"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    published = [name for name in shipped_experiments() if name.startswith("paper_")]
    parser.add_argument("names", nargs="*", default=published)
    for name in parser.parse_args().names:
        print(project(name), flush=True)
