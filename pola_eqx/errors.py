"""The errors that are the user's to fix, which the command line prints without a traceback."""

import importlib
from types import ModuleType

from jaxtyping import AnnotationError, TypeCheckError


class SettingError(ValueError):
    """A setting has a value that cannot work, or would be ignored.

    Attributes:
        key: The setting's name.
        problem: What is wrong with it.
    """

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key, self.problem = key, problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class AxisError(ValueError):
    """An array or a module lacks the agent axis, or has an axis that does not fit the game."""


# jaxtyping puts a page of arguments around any error but an `AnnotationError`.
class ArgumentError(TypeCheckError, AnnotationError):
    """An argument or a result does not match its annotation."""


class GameError(ValueError):
    """A game breaks the rules of `Game`. The message has a line for each fault."""


class LearnerError(ValueError):
    """A rule breaks the contract of `Learner`. The message has a line for each fault."""


class RunError(Exception):
    """An experiment file or a run folder cannot be used.

    The message names the file or the key, and says what to do. `load_population` raises it, and
    the command line prints it and exits with status 2. A setting whose value cannot work raises
    `SettingError` instead.
    """


class ChangedError(RunError):
    """Code or data has changed, so that a run would compute something else than it did."""

    REMEDY = "To go on all the same, add --accept-changes, or accept_changes=True from Python"


class UnknownExperimentError(RunError):
    """A name is neither a shipped experiment nor a file."""


class TooLargeError(RunError):
    """A run needs more memory than there is."""


class TrackerError(RunError):
    """A tracker failed. The run itself is sound, so it is saved first."""


class StoppedError(Exception):
    """Training was saved and stopped at a signal's request."""

    def __init__(self, signal_number: int, update: int) -> None:
        super().__init__(signal_number, update)
        self.signal_number, self.update = signal_number, update


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise RunError(f"{module} is not installed: install the `{extra}` extra") from None
