"""The error that is the user's to fix, which the command line prints without a traceback."""


class RunError(Exception):
    """An experiment file or a run folder cannot be used.

    The message names the file or the key, and says what to do. `load_population` raises it, and
    the command line prints it and exits with status 2. A setting whose value cannot work raises
    `SettingError` instead.
    """
