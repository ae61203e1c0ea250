"""Optional logging for TensorBoard."""

from collections.abc import Sequence
from pathlib import Path

from pola_eqx.config.errors import import_extra
from pola_eqx.named import HostArrays
from pola_eqx.runs.folder import TENSORBOARD


class TensorBoardLog:
    """Each metric's mean over agents, tagged `metric/seed_N`."""

    def __init__(self, folder: Path, first_update: int) -> None:
        writer = import_extra("tensorboardX", "tensorboard").SummaryWriter
        # Purging hides what an interrupted process logged after its last checkpoint.
        self._writer = writer(str(folder.resolve() / TENSORBOARD), purge_step=first_update)

    def append(self, update: int, seeds: Sequence[int], values: HostArrays) -> None:
        for name, by_seed in values.items():
            for seed, by_agent in zip(seeds, by_seed, strict=True):
                self._writer.add_scalar(f"{name}/seed_{seed}", float(by_agent.mean()), update)

    def close(self) -> None:
        self._writer.close()
