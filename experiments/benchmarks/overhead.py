"""What a run spends outside its updates, and whether a longer run needs more memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*arguments: str) -> tuple[dict, float]:
    """A run's summary, and its process's peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pola_eqx", "run", *arguments, "--out", folder]
        # A cache that only the first run has to fill would hide growth in the second.
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("the run failed")
        summary = json.loads((Path(folder) / "summary.json").read_text())
    return summary, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=60, help="of the longer run")
    longer = parser.parse_args().updates
    for updates in (longer // 10, longer):
        summary, peak = run("ipd_recurrent", "seeds=1", f"updates={updates}")
        outside = 1 - summary["update_seconds"] / summary["train_seconds"]
        print(
            f"{updates} updates: compiling {summary['compile_seconds']:.1f} s, training "
            f"{summary['train_seconds']:.1f} s, {outside:.1%} of it outside updates, {peak:.0f} MB"
        )


if __name__ == "__main__":
    main()
