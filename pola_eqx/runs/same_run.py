"""Whether a folder holds the run that a call asks for, so that the call can continue it."""

from pola_eqx.config.layers import EXPERIMENT, FROM_PYTHON, read_settings
from pola_eqx.errors import RunError
from pola_eqx.runs.checkpoint import is_fixed
from pola_eqx.runs.folder import Run, read_record
from pola_eqx.runs.from_python import difference_in_modules
from pola_eqx.runs.upgrade import may_lack_settings


def require_same(run: Run) -> None:
    """Refuse `run`, unless it differs from the one in its folder only as a resumed run may."""
    difference = difference_in_modules(read_record(run.folder), run.experiment)
    if difference := difference or _difference_in_settings(run):
        raise RunError(f"{run.folder} holds another run: {difference}. Choose another folder")


def _difference_in_settings(run: Run) -> str | None:
    saved, settings = read_settings(run.folder / EXPERIMENT), run.experiment.settings
    arguments = run.experiment.resolved.arguments
    keys = saved if may_lack_settings(read_record(run.folder), saved) else [*saved, *settings]
    for key in filter(is_fixed, dict.fromkeys(keys)):
        # A key that the folder's release did not have yet counts as its default.
        before = saved.get(key, arguments[key].default if key in settings else None)
        if key != FROM_PYTHON and before != settings.get(key):
            was, now = (repr(each[key]) if key in each else "unset" for each in (saved, settings))
            return f"{key} was {was}, and is now {now}"
    return None
