import pytest

from pola_eqx import cli as cli_module


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder, and returns what it printed."""
    # JAX is already running here, so its devices can no longer be set.
    monkeypatch.setattr(cli_module, "configure_jax", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        actual = cli_module.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert actual == status, printed
        return printed

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail with a short message, and returns the message."""

    def run(*arguments):
        message = cli(*arguments, status=2).err
        assert message.startswith("error: ")
        assert message.count("\n") <= 2
        return message

    return run
