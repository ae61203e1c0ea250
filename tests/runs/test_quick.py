import subprocess
import sys
from pathlib import Path

from tests.runs.helpers import ROOT, rows


def test_quick_runs_with_64_agents(cli, tmp_path):
    cli("run", "quick", "agents=64", "updates=1", "--out", "run")
    assert {row["agent"] for row in rows(tmp_path / "run")} == set(map(str, range(64)))


def test_make_hands_its_arguments_over_as_text(tmp_path):
    trap = f"$(shell touch {tmp_path}/made)`touch {tmp_path}/ran`"
    environment = f"VENV={Path(sys.prefix)}"
    installed = f"--assume-old={Path(sys.prefix)}/installed"
    for name, arguments in ((trap, ""), ("quick", f"'seeds={trap}'")):
        command = [
            "make",
            installed,
            "experiment",
            environment,
            f"NAME={name}",
            f"ARGS={arguments}",
        ]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
        assert "$(shell touch" in result.stderr
    assert not list(tmp_path.iterdir())
