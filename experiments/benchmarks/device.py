"""Check the reference numbers on whatever device JAX finds, and print a table of its speed."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax

from benchmarks.update import time_updates
from pola_eqx.launch.process import configure_jax

TESTS = "tests/test_reference.py", "tests/learners/test_chunks.py"
CALLS = 3


class Row(NamedTuple):
    label: str
    experiment: str
    outer_steps: int
    overrides: tuple[str, ...] = ()


def rows(on_cpu: bool) -> list[Row]:
    # One step of a published size takes a CPU seconds, and is too short to time on an accelerator.
    steps = 2 if on_cpu else 11
    return [
        Row("`ipd`, one seed", "ipd", 20, ("seeds=1",)),
        Row("`pool`, 100 agents", "pool", 5),
        Row("`paper_ipd`", "paper_ipd", steps),
        Row("`paper_coin`", "paper_coin", steps),
    ]


def tests_pass() -> bool:
    """In a process that has ended before this one claims the device's memory."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:benchmark", *TESTS]
    # With XLA_FLAGS set, the tests compile as users do.
    environment = {"XLA_FLAGS": ""} | dict(os.environ)
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, env=environment, check=False).returncode == 0


def main() -> int:
    passed = tests_pass()
    jax.config.update("jax_enable_compilation_cache", False)
    configure_jax()
    devices = jax.devices()
    print(f"\nOn {len(devices)} of {devices[0].device_kind}, with jax {jax.__version__}.")
    print(f"The reference tests {'passed' if passed else 'FAILED'}.\n")
    print("| Experiment | Compile (s) | Outer step of all agents (s) |\n|---|--:|--:|")
    for row in rows(jax.default_backend() == "cpu"):
        overrides = [*row.overrides, f"learner.outer_steps={row.outer_steps}"]
        compiling, seconds, _ = time_updates(row.experiment, overrides, CALLS)
        step = min(seconds) / row.outer_steps
        print(f"| {row.label} | {compiling:.1f} | {step:.3g} |", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
