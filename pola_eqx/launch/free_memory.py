"""How much more of the host's memory this process may use."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import psutil


@dataclasses.dataclass(frozen=True)
class _CgroupFiles:
    """Where a version of Linux's control groups keeps a group's limit and use, in bytes.

    `reclaimable` are the entries of `memory.stat` for cached files, which give way when needed.
    """

    mount: str
    limit: str
    used: str
    reclaimable: tuple[str, ...]


_CGROUP_V1 = _CgroupFiles(
    mount="sys/fs/cgroup/memory",
    limit="memory.limit_in_bytes",
    used="memory.usage_in_bytes",
    reclaimable=("total_inactive_file", "total_active_file"),
)
_CGROUP_V2 = _CgroupFiles(
    mount="sys/fs/cgroup",
    limit="memory.max",
    used="memory.current",
    reclaimable=("inactive_file", "active_file"),
)


def free_host_bytes() -> int:
    """Free memory, within what is left under `ulimit` and a container's or a Slurm job's limit."""
    free = [psutil.virtual_memory().available, *_left_under_ulimit(), *left_in_cgroups(Path("/"))]
    return max(min(free), 0)


def left_in_cgroups(root: Path) -> Iterator[int]:
    """What is left in each control group with a limit that this process belongs to."""
    memberships = root / "proc/self/cgroup"
    if not memberships.exists():
        return
    for line in memberships.read_text().splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _CGROUP_V1 if controllers else _CGROUP_V2
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or a limit of "max"
                yield _left_in(root / files.mount / level, files)


def _left_in(folder: Path, files: _CgroupFiles) -> int:
    left = int((folder / files.limit).read_text())
    with contextlib.suppress(OSError):  # a sandbox may show only the limit
        left -= int((folder / files.used).read_text())
        entries = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        left += sum(int(entries.get(name, 0)) for name in files.reclaimable)
    return left


def _left_under_ulimit() -> Iterator[int]:
    process = psutil.Process()
    if not hasattr(process, "rlimit"):  # Linux has it
        return
    sizes = process.memory_info()
    for resource, used in ((psutil.RLIMIT_AS, sizes.vms), (psutil.RLIMIT_DATA, sizes.data)):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - used
