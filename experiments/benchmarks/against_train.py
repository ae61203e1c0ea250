"""The updates of `pola-eqx run` against those of `train`, at the two ends of the range of sizes."""

import sys
import timeit
from typing import Any

import jax

from benchmarks.overhead import run
from pola_eqx import configure_jax, train
from pola_eqx.config.experiment import load_experiment

TINY = [
    "seeds=1",
    "updates=50000",
    "evaluation.every=10000",
    "learner.kind=naive",
    "estimator.batch=8",
    "game.rounds=5",
]
PUBLISHED = ["learner.outer_steps=2", "updates=2", "evaluation.every=2"]


def seconds_in_a_run(name: str, overrides: list[str], key: str) -> float:
    summary, _ = run(name, *overrides)
    return summary[key]


def seconds_in_train(name: str, overrides: list[str], **options: Any) -> float:
    """Those of a second call, which does not compile."""
    experiment = load_experiment(name, overrides)
    setup, updates = experiment.setup, experiment.schedule.updates
    state = setup.start(0)

    def call() -> None:
        jax.block_until_ready(train(setup.game, setup.learner, state, updates, **options))

    return timeit.repeat(call, number=1, repeat=2)[1]


def main() -> None:
    configure_jax()
    whole_run = seconds_in_a_run("ipd", TINY, "train_seconds")
    print(f"tiny updates, with the run's scores and checkpoints: run {whole_run:.2f} s,", end=" ")
    print(f"train {seconds_in_train('ipd', TINY):.2f} s", flush=True)
    for name in sys.argv[1:] or ["paper_ipd"]:
        print(
            f"{name}: run {seconds_in_a_run(name, PUBLISHED, 'update_seconds'):.1f} s, "
            f"train {seconds_in_train(name, PUBLISHED):.1f} s, "
            f"with split {seconds_in_train(name, PUBLISHED, split='episodes'):.1f} s"
        )


if __name__ == "__main__":
    main()
