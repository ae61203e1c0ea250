import contextlib
import gc
import os
import sys
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import jax
import pytest
import submitit  # noqa: F401 (its import resets logging, which mid-test would close pytest's capture)
from hypothesis import settings

from pola_eqx.launch import calls, runner, warm_start
from pola_eqx.launch.programs import program_signature
from pola_eqx.runs.computation import Computations, numbers_of

# The tests spend their time compiling, which these flags make up to four times quicker.
# Setting XLA_FLAGS, even to nothing, tests the code as it is compiled in use.
QUICK_COMPILING = ["--xla_backend_optimization_level=0"]
if jax.__version_info__ < (0, 11):
    QUICK_COMPILING.append("--xla_cpu_use_fusion_emitters=false")
    QUICK_COMPILING.append("--xla_cpu_parallel_codegen_split_count=1")
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))

# Lowering is quicker if it need not note where each operation came from.
jax.config.update("jax_traceback_in_locations_limit", 0)

gc.set_threshold(100_000)  # as in `configure_jax`: tracing makes many long-lived objects

# Silent broadcasting hides mistakes in axes. (Strict dtypes cannot be on: optax needs promotion.)
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


# What runs have traced and compiled in this process, by kind and signature.
SHARED = defaultdict(dict)


def pytest_collection_modifyitems(items):
    """The longest files are those of runs. They go first, so that the workers end together."""
    items.sort(key=lambda item: item.path.parent.name != "runs")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(request):
    """One compilation cache for all workers, the commands that they start, and later test runs.

    It has no limit, under which JAX would read every entry's age at each write.
    `pytest --cache-clear` empties it.
    """
    home = request.config.cache.mkdir("compiled")
    jax.config.update("jax_compilation_cache_dir", str(home / "pola_eqx"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home))
        patch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "-1")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command starts slowly
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_programs():
    """Equal runs are traced and compiled once. That is safe only while no code changes."""
    new_programs, new_start = runner.Programs, warm_start._start_program

    def once(make, key, *arguments):
        if key not in SHARED[make]:
            SHARED[make][key] = make(*arguments)
        return SHARED[make][key]

    def computations(self):
        self._computations, self._starts = SHARED["computations"], SHARED["starts"]

    def identity(experiment):
        numbers = tuple(array.tobytes() for array in numbers_of(experiment).values())
        has_names = bool(experiment.schedule.names)
        return program_signature(experiment), experiment.seeds, has_names, numbers

    def programs(experiments, computation):
        key = computation, *map(identity, experiments)
        return once(new_programs, key, experiments, computation)

    def start(*arguments):
        return once(new_start, (jax.config.jax_enable_x64, *arguments), *arguments)

    stand_ins = [
        (calls, "as_the_code_is_now", contextlib.nullcontext),
        (Computations, "__init__", computations),
        (runner, "Programs", programs),
        (warm_start, "_start_program", start),
    ]
    originals = [(owner, name, getattr(owner, name)) for owner, name, _ in stand_ins]
    with pytest.MonkeyPatch.context() as patch:
        for stand_in in stand_ins:
            patch.setattr(*stand_in)
        yield originals


@pytest.fixture
def unshared(shared_programs, monkeypatch):
    """Runs trace and compile as they do in use: for a test that changes code, or counts either."""
    for original in shared_programs:
        monkeypatch.setattr(*original)


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Each compiled kernel maps memory, and at Linux's limit of 65,530 maps XLA crashes."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        SHARED.clear()
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def jaxmarl():
    # Importing it sets both streams back to the process's own, which would end pytest's capture.
    with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
        package = pytest.importorskip("jaxmarl")
    # Its environments rely on broadcasting between ranks.
    with jax.numpy_rank_promotion("allow"):
        yield package
