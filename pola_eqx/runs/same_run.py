"""Whether a folder holds the run that a call asks for, so that the call can continue it."""

from pola_eqx.config.layers import EXPERIMENT, FROM_PYTHON, read_settings
from pola_eqx.core.console import log
from pola_eqx.errors import RunError
from pola_eqx.runs.checkpoint import is_fixed
from pola_eqx.runs.folder import Run, read_record
from pola_eqx.runs.from_python import difference_in_modules
from pola_eqx.runs.upgrade import earlier_settings, kept_defaults, may_lack_settings


def require_same(run: Run) -> None:
    """Refuse `run`, unless it differs from the one in its folder only as a resumed run may."""
    record = read_record(run.folder)
    difference = difference_in_modules(record, run.experiment)
    if difference := difference or _difference_in_settings(run):
        raise RunError(f"{run.folder} holds another run: {difference}. Choose another folder")
    if kept := kept_defaults(run.experiment, record):
        log(f"{run.folder} is of an earlier release, and so keeps {', '.join(kept)}.")


def _difference_in_settings(run: Run) -> str | None:
    saved, settings = read_settings(run.folder / EXPERIMENT), run.experiment.settings
    arguments = run.experiment.resolved.arguments
    implied = {key: each.default for key, each in arguments.items()}
    implied |= earlier_settings(run.experiment)
    keys = saved if may_lack_settings(read_record(run.folder), saved) else [*saved, *settings]
    for key in filter(is_fixed, dict.fromkeys(keys)):
        # The folder's release may not have had the key yet.
        before = saved.get(key, implied[key] if key in settings else None)
        if key != FROM_PYTHON and before != run.experiment.resolved.settings.get(key):
            was, now = (repr(each[key]) if key in each else "unset" for each in (saved, settings))
            return f"{key} was {was}, and is now {now}"
    return None
