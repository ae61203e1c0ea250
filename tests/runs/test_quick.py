import pytest

from tests.runs.helpers import make_experiment, rows


@pytest.mark.slow
def test_quick_runs_with_64_agents(cli, tmp_path):
    cli("run", "quick", "agents=64", "updates=1", "estimator.batch=2", "--out", "run")
    assert {row["agent"] for row in rows(tmp_path / "run")} == set(map(str, range(64)))


@pytest.mark.slow
def test_make_hands_its_arguments_over_as_text(tmp_path):
    trap = f"$(shell touch {tmp_path}/made)`touch {tmp_path}/ran`"
    for name, arguments in ((trap, ""), ("quick", f"'seeds={trap}'")):
        assert "$(shell touch" in make_experiment(name, arguments).stderr
    assert not list(tmp_path.iterdir())
