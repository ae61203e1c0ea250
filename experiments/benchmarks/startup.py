"""How long a small run takes from the command to its first finished update, cold and warm."""

import os
import subprocess
import sys
import tempfile
import time

SMALL = "estimator.batch=16", "evaluation.episodes=16", "learner.outer_steps=2", "updates=1"


def seconds_to_first_update(cache: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-u", "-m", "pola_eqx", "run", "paper_ipd", *SMALL]
        command += ["devices.split=seeds", "--out", folder]  # 16 episodes are too few to share
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        began = time.perf_counter()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as run:
            times = [
                time.perf_counter() for line in run.stdout or () if line.startswith("update 1/")
            ]
        if run.returncode:
            sys.exit("the run failed")
    return times[0] - began


def seconds_to_import() -> float:
    """Those of the libraries alone, which no start can beat."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import jax, equinox, optax"], check=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm", "warm", "warm"):
            seconds = seconds_to_first_update(cache)
            print(f"{state}: {seconds:.1f} s; imports: {seconds_to_import():.1f} s", flush=True)
