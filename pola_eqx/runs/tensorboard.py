"""The tracker behind `output.tensorboard`."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.errors import import_extra
from pola_eqx.evaluation.score_names import Score
from pola_eqx.hooks.tracker import Columns, Tracker
from pola_eqx.runs.folder import METRICS, TENSORBOARD
from pola_eqx.runs.metrics import GROUP, INDEX, read_columns


class TensorBoard(Tracker):
    """Logs each metric's mean over agents, tagged `metric/seed_N`, in the run's folder."""

    def track(
        self, folder: Path, settings: dict[str, Any], first_update: int
    ) -> Iterator[Callable[[Columns], object]]:
        summary_writer = import_extra("tensorboardX", "tensorboard").SummaryWriter
        logs = folder.resolve() / TENSORBOARD
        # A crash loses what the writer had not flushed, so the log is made anew from the rows.
        shutil.rmtree(logs, ignore_errors=True)
        with summary_writer(str(logs), purge_step=0) as writer:

            def log(rows: Columns) -> None:
                seeds, update = np.unique(rows["seed"]), int(rows["update"][0])
                for name, column in rows.items():
                    if name not in (*INDEX, GROUP) and column.dtype.kind != "U":
                        means = Score(name).over_agents(column.reshape(len(seeds), -1))
                        for seed, mean in zip(seeds, means, strict=True):
                            writer.add_scalar(f"{name}/seed_{seed}", float(mean), update)

            earlier = read_columns(folder / METRICS)
            ends = np.flatnonzero(np.diff(earlier["update"], append=-1)) + 1
            for rows in itertools.starmap(slice, itertools.pairwise([0, *ends])):
                if earlier["update"][rows.start] < first_update:
                    log({name: column[rows] for name, column in earlier.items()})
            yield log
