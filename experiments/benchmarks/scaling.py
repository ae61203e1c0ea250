"""How the cost of one step grows with the agents, at one table, in a pool and as a list."""

import argparse
import csv
import json
import math
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.measure import CODES, IN_A_POOL

PANELS = {
    "compile_seconds": "Trace and compile (s)",
    "equations": "Program size (equations)",
    "step_seconds": "Step of all agents (s)",
    "peak_megabytes": "Peak memory (MB)",
    "buffer_megabytes": "The program's buffers (MB)",
}
MIN_AGENTS_FOR_GROWTH = 16


def measure(code: str, agents: int, limit: float) -> dict | None:
    """One point from a new process, or `None` if it passed the time limit."""
    command = [
        sys.executable,
        "-m",
        "benchmarks.measure",
        f"--agents={agents}",
        f"--code={code}",
    ]
    try:
        output = subprocess.check_output(command, timeout=limit, cwd=Path(__file__).parents[1])
    except subprocess.TimeoutExpired:
        return None
    return {"code": code, "agents": agents} | json.loads(output)


def print_growth(rows: list[dict]) -> None:
    """The power of N by which one code's costs grow, once fixed costs no longer hide it."""
    large = [row for row in rows if row["agents"] >= MIN_AGENTS_FOR_GROWTH]
    if len(large) < 2 or large[0]["agents"] == large[-1]["agents"]:
        return
    first, last = large[0], large[-1]
    time, buffers = (
        math.log(last[column] / first[column], last["agents"] / first["agents"])
        for column in ("step_seconds", "buffer_megabytes")
    )
    print(
        f"From {first['agents']} to {last['agents']} agents, time grows as N^{time:.2f} "
        f"and buffers as N^{buffers:.2f}."
    )


def draw(rows: list[dict], stopped: dict[str, int], limit: float, path: Path) -> None:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    first, *rest = PANELS
    panels = figure.subplot_mosaic([[first, *rest[:2]], [first, *rest[2:]]], width_ratios=[2, 1, 1])
    counts = sorted({row["agents"] for row in rows})
    for column, axes in panels.items():
        for index, (code, label) in enumerate(CODES.items()):
            points = [(row["agents"], row[column]) for row in rows if row["code"] == code]
            axes.plot([x for x, _ in points], [y for _, y in points], f"o-C{index}", label=label)
            if column == first and code in stopped:
                axes.plot(stopped[code], limit, f"^C{index}", label=f"stopped at {limit:g} s")
        axes.set(title=PANELS[column], xlabel="agents", xscale="log")
        axes.set_xticks(counts, [str(count) for count in counts])
        if column in ("step_seconds", "buffer_megabytes"):
            axes.set_yscale("log")
        else:
            axes.set_ylim(bottom=0)
        axes.minorticks_off()
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.grid(alpha=0.3)
    panels[first].legend(loc="upper right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, nargs="+", default=[2, 4, 16, 64, 256])
    parser.add_argument("--pool-agents", type=int, nargs="+", default=[2, 16, 64, 256, 1024])
    parser.add_argument("--codes", nargs="+", choices=CODES, default=list(CODES))
    parser.add_argument("--most-listed", type=int, default=4, help="more agents take minutes")
    parser.add_argument("--limit", type=float, default=400, help="seconds allowed for one point")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    rows, stopped = [], {}
    for code in options.codes:
        for agents in options.pool_agents if code in IN_A_POOL else options.agents:
            if code == "list" and agents > options.most_listed:
                continue
            print(f"{code}, {agents} agents: ", end="", flush=True)
            if (row := measure(code, agents, options.limit)) is None:
                print(f"stopped at {options.limit:g} s; skipping the larger ones")
                stopped[code] = agents
                break
            print(", ".join(f"{column} {row[column]:.5g}" for column in PANELS), flush=True)
            rows.append(row)
        print_growth([row for row in rows if row["code"] == code])

    with (options.out / "scaling.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["code", "agents", *PANELS])
        writer.writeheader()
        writer.writerows(rows)
    draw(rows, stopped, options.limit, options.out / "scaling.png")
    print(f"Wrote scaling.csv and scaling.png in {options.out}")


if __name__ == "__main__":
    main()
