"""The manual's Python type-checks and runs, and its links hold."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
import types
from unittest.mock import MagicMock

import equinox as eqx
import jax
import numpy as np
import polars as pl
import pytest

from pola_eqx import load_metrics, run, sweep
from pola_eqx.config.experiment import layers_of, load_cases
from pola_eqx.tuning.plan import Plan
from tests.runs.helpers import ROOT, make_experiment, rows, summary

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="python", section=None):
    """The blocks of code on a page, or under one of its `##` headings."""
    text = (ROOT / page).read_text("utf-8")
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Runs blocks in order as one module, in an empty folder, and returns the names they define."""
    monkeypatch.chdir(tmp_path)

    def run_blocks(page, section=None, replacing=None):
        code = "\n".join(blocks(page, section=section))
        for old, new in (replacing or {}).items():
            assert old in code
            code = code.replace(old, new)
        monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
        exec(code, vars(module))
        return vars(module)

    return run_blocks


def save_files(page, folder):
    """Save the blocks that begin with their file's name, and return the rest of the Python."""
    for code in [*blocks(page), *blocks(page, "toml")]:
        if named := re.match(r"# (\w+\.(py|toml))\n", code):
            (folder / named[1]).write_text(code, "utf-8")
    return "\n".join(code for code in blocks(page) if not re.match(r"# \w+\.py\n", code))


def by_dotted_key(section, prefix=""):
    for key, value in section.items():
        if isinstance(value, dict):
            yield from by_dotted_key(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_the_readme_example_trains_three_agents(run_page, capsys):
    names = run_page("README.md", replacing={"updates=5": "updates=2"})
    assert names["state"].update == 2
    assert np.all(names["metrics"]["outer_kl"] > 0)
    assert len(capsys.readouterr().out.splitlines()[0].strip("[]").split()) == 3


@pytest.mark.slow
def test_every_block_passes_pyright(tmp_path):
    for page in PAGES:
        (tmp_path / f"page_{page.stem}.py").write_text(save_files(page, tmp_path), "utf-8")
    pyright = [sys.executable, "-m", "pyright", "--pythonpath", sys.executable]
    subprocess.run([*pyright, *tmp_path.glob("*.py")], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_the_own_learner_passes_its_check_and_the_own_algorithm_trains(tmp_path, monkeypatch):
    save_files("docs/extending.md", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    runpy.run_path(str(tmp_path / "check_prosocial.py"))
    settings = {"learner.kind": "federated:Federated", "updates": 1, "agents": 3, "seats": 2}
    results = run(ROOT / "tests/runs/pair.toml", settings, out=tmp_path / "run")
    tables = results.population().agents.policy.table
    assert (tables == tables[:1]).all() and results.population()[0].updates == 1


@pytest.mark.slow
def test_the_own_classes_train(tmp_path):
    save_files("docs/extending.md", tmp_path)
    small = {"seeds": 1, "updates": 2, "output.keep_every": 2}
    results = run(tmp_path / "own.toml", small, out=tmp_path / "run")
    first, last = (results.population(update=update).agents.policy for update in (0, 2))
    assert np.abs(last.head.bias - first.head.bias).min() > 0
    assert last.decay.tolist() == [0.5, 0.5]


@pytest.mark.slow
def test_the_own_classes_learn_under_make(tmp_path):
    save_files("docs/extending.md", tmp_path)
    result = make_experiment(tmp_path / "own.toml", f"--out {tmp_path / 'run'}")
    assert result.returncode == 0, result.stderr
    assert min(summary(tmp_path / "run")["self_play"]) > 1.9  # of a prize of 2


@pytest.mark.slow
def test_the_variants_bonus_and_the_agents_boldness_have_their_effects(tmp_path):
    save_files("docs/extending.md", tmp_path)
    small = {"seeds": 1, "updates": 2, "estimator.batch": 8, "game.rounds": 4}
    results = sweep(
        tmp_path / "curious.toml", {"learner.bonus": [0, 20]}, small, out=tmp_path / "run"
    )
    plain, curious = (point.summary["entropy"][0] for point in results.points.values())
    assert curious > plain + 0.02
    timid, bold = results.metrics["cooperation"][:2]
    assert timid > bold + 0.1


@pytest.mark.slow
def test_the_tutorial_measures_every_agent(run_page):
    # JAX is already running here, so its devices can no longer be set.
    short = {"pola_eqx.configure_jax()": "", '"updates": 60': '"updates": 2'}
    short |= dict.fromkeys(blocks("docs/tutorial.md")[-2:], "")  # tuning is slow
    names = run_page("docs/tutorial.md", replacing=short)
    assert (names["results"].folder / "answer.png").exists()
    last = names["frame"].query("update == 2")
    assert last.groupby("benefit")["discrimination"].count().to_dict() == {1.2: 12, 2: 12, 3: 12}


@pytest.mark.slow
def test_the_tutorial_finds_its_answer(tmp_path):
    (tmp_path / "study.py").write_text("\n".join(blocks("docs/tutorial.md")), "utf-8")
    optimised = os.environ | {"XLA_FLAGS": ""}  # it trains for longer than it compiles
    subprocess.run([sys.executable, "study.py"], cwd=tmp_path, env=optimised, check=True)
    assert (tmp_path / "runs/donation/answer.png").exists()
    last = pl.DataFrame(load_metrics(tmp_path / "runs/donation")).filter(update=60)
    assert last.filter(benefit=1.2)["giving"].max() < 0.05
    assert last.filter(benefit=3.0)["giving"].min() > 0.95
    assert last.filter(benefit=3.0)["discrimination"].min() > 0.5

    successes = {
        name: sum(summary(tmp_path / "runs" / name)["succeeded"])
        for name in ("pola", "lola", "naive")
    }
    assert min(successes["pola"], successes["lola"]) >= 6 and successes["naive"] == 0
    nearest = [row["nearest"] for row in rows(tmp_path / "runs/strategies", "strategies.csv")]
    assert sum("tit_for_tat" in name or name == "grim" for name in nearest) >= 12


@pytest.mark.slow
def test_the_runs_from_python_finish_and_the_tracker_logs(run_page, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock())
    # The page makes `runs/mine` from the command line.
    names = run_page("docs/runs.md", replacing={"runs/mine": "runs/first"})
    assert sorted(set(names["frame"]["inner_rate"])) == [0.5, 2.0]
    assert names["early"][0].updates == 2 and names["population"][0].updates == 4
    assert names["results"].game().factor < 1.33

    run(names["modules"](), {"seeds": 2, "updates": 4}, trackers=[names["WeightsAndBiases"]()])
    logged = wandb.init.return_value.__enter__.return_value.log.call_args_list
    assert [call.args[0]["update"] for call in logged] == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_the_games_add_their_scores_and_every_kind_of_action_trains(run_page, capsys):
    names = run_page("docs/games.md")
    dominates, with_the_first = capsys.readouterr().out.splitlines()
    assert [len(line.strip("[]").split()) for line in (dominates, with_the_first)] == [6, 3]
    assert names["state"].update == 2 and np.all(names["metrics"]["gradient_norm"] > 0)
    assert names["second"].actions["direction"][0].max() == 2


@pytest.mark.slow
def test_the_search_is_sound_and_the_function_is_tuned_for(run_page, tmp_path):
    (tmp_path / "search.toml").write_text(*blocks("docs/comparing.md", "toml"))
    plan = Plan.of_layers(*layers_of(str(tmp_path / "search.toml"), ()))
    assert [len(case.space) for case in plan.cases.values()] == [3, 1]
    tuned = run_page("docs/comparing.md")["tuned"]
    best = max(rows(tuned.folder, "trials.csv"), key=lambda row: float(row["objective"]))
    assert tuned.best == {"": {"learner.inner_rate": float(best["learner.inner_rate"])}}
    assert (tmp_path / "runs/fair-by-rounds/report.pdf").exists()


@pytest.mark.slow
def test_the_figures_are_changed_and_drawn_on_given_axes(run_page, tmp_path):
    names = run_page("docs/figures.md")
    assert names["figure"].axes[0].get_ylabel() == "Cooperation"
    assert (len(names["left"].lines), len(names["right"].lines)) == (4, 2)  # rewards have levels
    assert {file.name for file in tmp_path.glob("*.pdf")} == {"cooperation.pdf", "both.pdf"}


@pytest.mark.slow
def test_the_untrained_agents_are_scored_and_can_be_exploited(run_page):
    names = run_page("docs/evaluation.md")
    assert names["scores"]["vs_copy"].shape == (5,)
    assert np.all(names["response"].gain > 0)
    assert len(names["played"]["reward"]) == len(names["roster"]) - 1 == 6


@pytest.mark.slow
def test_the_strategies_are_judged_and_the_exported_policy_acts_as_the_original(run_page):
    tournament = blocks("docs/strategies.md", section="Outside this library")[0]
    names = run_page("docs/strategies.md", replacing={tournament: ""})
    policy = names["policy"]
    _, expected = policy(policy.initial_memory(), names["observation"])
    np.testing.assert_allclose(names["logits"], expected, atol=1e-6)


@pytest.mark.slow
def test_the_discriminators_earn_more_than_a_defector(run_page):
    scores = run_page("docs/societies.md")["scores"]
    assert np.all(scores["lead_over_defector"] > 3)


@pytest.mark.slow
def test_the_good_shepherd_trains(run_page):
    metrics = run_page("docs/trials.md", replacing={"updates=100": "updates=2"})["metrics"]
    assert metrics["vs_learners"].shape == (2, 2)
    assert np.all((metrics["vs_learners"] > -3) & (metrics["vs_learners"] < 0))  # the payoffs


@pytest.mark.slow
def test_the_good_shepherd_earns_more_than_cooperation_pays(run_page):
    metrics = run_page("docs/trials.md")["metrics"]
    assert metrics["vs_learners"][-1].min() > -1 > metrics["learners_earn"][-1].max()


def test_a_mask_selects_agents_with_their_names(run_page):
    names = run_page("docs/populations.md", "Names, data and metadata")
    assert names["rich"].names == ("bob", "carol")


@pytest.mark.slow
def test_the_mixed_example_trains_all_but_the_scripted_agent(run_page):
    names = run_page("docs/populations.md", "Groups")
    assert (names["metrics"]["outer_kl"][-1] > 0).tolist() == [True, True, True, False]


@pytest.mark.slow
def test_the_pools_train(run_page):
    names = run_page("docs/populations.md", "Pools")
    assert names["metrics"]["outer_kl"].shape == (3, 10)
    assert np.all(names["metrics"]["outer_kl"] > 0)


@pytest.mark.slow
def test_the_trustees_share_their_weights(run_page):
    tables = run_page("docs/populations.md", "Seats that differ")["state"].population.agents.policy
    assert (tables.table[3] == tables.table[4]).all() and (tables.table[0] != tables.table[1]).any()


@pytest.mark.slow
def test_the_list_and_the_population_make_the_same_update():
    start, before, after, *_ = blocks("docs/populations.md", section="From a list of agents")
    names = {}
    exec(start, names)
    first = names["population"].agents.policy.table
    exec(before + after, names)
    tables = names["population"].agents.policy.table
    np.testing.assert_allclose(
        [each["policy"].table for each in names["states"]], tables, atol=1e-5
    )
    assert np.abs(tables - first).max() > 0.01


@pytest.mark.slow
def test_flax_train_states_become_a_population_and_return():
    pytest.importorskip("flax")
    start, _, _, states, adopting = blocks("docs/populations.md", section="From a list of agents")
    exec(start + states, names := {})
    before = [old["actor"].params["kernel"] for old in names["team"]]
    exec(adopting, names)
    np.testing.assert_array_equal(names["adopted"].agents.policy.params["params"]["kernel"], before)
    assert [agent.metadata["seed"] for agent in names["state"].population] == [0, 1, 2, 3]
    for old, kernel in zip(names["team"], before, strict=True):
        assert (old["actor"].params["kernel"] != kernel).any()


@pytest.mark.slow
def test_the_flax_modules_make_the_same_agents_from_python_and_from_a_file(tmp_path):
    pytest.importorskip("flax")
    save_files("docs/extending.md", tmp_path)
    (experiment,) = load_cases(str(tmp_path / "flax.toml")).values()
    made = eqx.filter_eval_shape(sys.modules["nets"].population, jax.random.key(0)).agents
    given = experiment.abstract_state.population.agents
    assert eqx.tree_equal((made.policy, made.critic), (given.policy, given.critic))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    ["algorithms", "experiments", "populations", "games", "trials", "strategies", "societies"],
)
def test_the_example_files_set_what_they_say(tmp_path, page):
    examples = blocks(f"docs/{page}.md", "toml")
    standalone = [each for each in examples if "from_run" not in each and "jaxmarl" not in each]
    assert standalone
    for example in standalone:
        (tmp_path / "example.toml").write_text(example)
        points = load_cases(str(tmp_path / "example.toml"))
        written = tomllib.loads(example)
        assert len(points) == (6 if "cases" in written else 1)
        for key, value in by_dotted_key(written):
            if key.split(".")[0] not in ("extends", "cases"):
                for point in points.values():
                    np.testing.assert_equal(point.settings[key], value, err_msg=key)


def test_the_api_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs/write_api.py"))["page"]()
    assert page == (ROOT / "docs/api.md").read_text("utf-8"), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
