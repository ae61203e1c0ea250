"""How long a small run takes from the command to its first finished update, cold and warm.

It runs the `pola_eqx` of the current folder, so the same file times any release.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict

RUNS = {
    "small paper_ipd": [
        "paper_ipd",
        "estimator.batch=16",
        "evaluation.episodes=16",
        "learner.outer_steps=2",
        "updates=1",
        "devices.split=seeds",  # 16 episodes are too few to share
    ],
    "reciprocity": ["reciprocity"],
}


def seconds_to_start(arguments: list[str], cache: str) -> dict[str, float]:
    """Until a run has made its first update, and until it has printed scores."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-u", "-m", "pola_eqx", "run", *arguments, "--out", folder]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        began, seconds = time.perf_counter(), {}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as run:
            for line in run.stdout or ():
                if line.startswith("update 1/"):
                    seconds.setdefault("first update", time.perf_counter() - began)
                    if "self_play" in line:
                        run.kill()
                        return seconds | {"first scores": time.perf_counter() - began}
    sys.exit("the run failed")


def seconds_to_import() -> float:
    """Those of the libraries alone, which no start can beat."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import jax, equinox, optax"], check=True)
    return time.perf_counter() - began


def main(repeats: int) -> None:
    seconds = defaultdict(list)
    for _ in range(repeats):
        for name, arguments in RUNS.items():
            with tempfile.TemporaryDirectory() as cache:
                for state in ("cold", "warm"):
                    for event, taken in seconds_to_start(arguments, cache).items():
                        seconds[f"{name}, {state}, {event}"].append(taken)
                    seconds["imports"].append(seconds_to_import())
    for name, each in sorted(seconds.items()):
        print(f"{name}: {statistics.median(each):.2f} s, from {min(each):.2f} to {max(each):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    main(parser.parse_args().repeats)
