"""Time a shortened update of a `paper_*` experiment as a run makes it, and project the whole."""

import argparse

import jax

from benchmarks.arithmetic import peak_flops_per_second, product_flops
from benchmarks.measure import peak_megabytes
from benchmarks.update import time_updates
from pola_eqx.config.experiment import load_experiment
from pola_eqx.launch.process import configure_jax
from pola_eqx.launch.programs import Programs

OUTER_STEPS = 2
# Far apart, as the difference of their times must stand out from the noise of the outer steps.
FEW_BATCHES, MORE_BATCHES = 1, 41


def time_update(name: str, overrides: list[str], calls: int) -> tuple[float, Programs]:
    """The seconds of the fastest call."""
    _, seconds, programs = time_updates(name, overrides, calls)
    return min(seconds), programs


def main(name: str, overrides: list[str], calls: int) -> None:
    settings = load_experiment(name, overrides).settings
    steps, batches = settings.get("learner.outer_steps", 1), settings.get("opponents.batches", 0)
    shortened = overrides + [f"learner.outer_steps={OUTER_STEPS}"] * (steps > 1)
    if batches:
        few, more = (
            time_update(name, [*shortened, f"opponents.batches={count}"], calls)[0]
            for count in (FEW_BATCHES, MORE_BATCHES)
        )
        batch = (more - few) / (MORE_BATCHES - FEW_BATCHES)
        step = (few - FEW_BATCHES * batch) / min(steps, OUTER_STEPS)
        detail = f"{batch:.2f} s a batch of modelling"
    else:
        seconds, programs = time_update(name, shortened, calls)
        batch, step = 0, seconds / min(steps, OUTER_STEPS)
        memory, devices = peak_megabytes(), programs.layout.mesh.size
        rate = devices * product_flops(programs.update_text()) / seconds
        share = rate / peak_flops_per_second()
        detail = f"{memory:.0f} MB, {rate / 1e9:.0f} GFLOP/s, {share:.0%} of a large product's"
    hours = settings["updates"] * (steps * step + batches * batch) / 3600
    print(f"{name}: {step:.2f} s an outer step, {detail}; {hours:.0f} hours in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--calls", type=int, default=3)
    jax.config.update("jax_enable_compilation_cache", False)
    configure_jax()
    main(**vars(parser.parse_args()))
