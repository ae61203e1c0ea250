"""The tracker behind `output.tensorboard`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pola_eqx.config.errors import import_extra
from pola_eqx.hooks.tracker import Columns, Tracker
from pola_eqx.runs.folder import TENSORBOARD
from pola_eqx.runs.metrics import INDEX


class TensorBoard(Tracker):
    """Logs each metric's mean over agents, tagged `metric/seed_N`, in the run's folder."""

    def track(
        self, folder: Path, settings: dict[str, Any], first_update: int
    ) -> Iterator[Callable[[Columns], object]]:
        summary_writer = import_extra("tensorboardX", "tensorboard").SummaryWriter
        # Purging hides what an interrupted process logged after its last checkpoint.
        with summary_writer(str(folder.resolve() / TENSORBOARD), purge_step=first_update) as writer:

            def log(rows: Columns) -> None:
                seeds, update = np.unique(rows["seed"]), int(rows["update"][0])
                for name, column in rows.items():
                    if name not in INDEX and column.dtype.kind != "U":
                        means = column.reshape(len(seeds), -1).mean(axis=1)
                        for seed, mean in zip(seeds, means, strict=True):
                            writer.add_scalar(f"{name}/seed_{seed}", float(mean), update)

            yield log
