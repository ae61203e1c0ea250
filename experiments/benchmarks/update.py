"""Time the update of any experiment, as a run makes it."""

import argparse
import statistics
import time

import jax

from benchmarks.measure import peak_megabytes
from pola_eqx.config.experiment import load_experiment
from pola_eqx.launch.process import configure_jax
from pola_eqx.launch.programs import Programs
from pola_eqx.launch.warm_start import initial_arrays


def time_updates(
    name: str, overrides: list[str], calls: int
) -> tuple[float, list[float], Programs]:
    """The seconds to compile the update and the scoring, and those of each update."""
    experiment = load_experiment(name, overrides)
    arrays = initial_arrays(experiment)
    began = time.perf_counter()
    programs = Programs([experiment])
    programs.wait()
    compiling = time.perf_counter() - began
    state, seconds = programs.layout.put(arrays), []
    for _ in range(calls):
        began = time.perf_counter()
        state = jax.block_until_ready(programs.update(state)).state
        seconds.append(time.perf_counter() - began)
    if state["failed"].any():
        raise SystemExit(f"{name} went non-finite")
    return compiling, seconds, programs


def main(name: str, overrides: list[str], calls: int) -> None:
    compiling, seconds, _ = time_updates(name, overrides, calls)
    print(
        f"{name}: compiled in {compiling:.1f} s; an update takes {min(seconds):.4f} s at best and "
        f"{statistics.median(seconds):.4f} s in the median; {peak_megabytes():.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--calls", type=int, default=7)
    jax.config.update("jax_enable_compilation_cache", False)
    configure_jax()
    main(**vars(parser.parse_args()))
