"""What a search tries and how it is judged, without training."""

import tomllib
from typing import Annotated

import jax
import pytest

from pola_eqx import SettingError, tune
from pola_eqx.config.cases import expand_cases
from pola_eqx.config.experiment import layers_of
from pola_eqx.config.layers import read_layers, shipped_experiments
from pola_eqx.config.search import Protocol, Range, protocol_of, space_of
from pola_eqx.runs.computation import Computations
from pola_eqx.tuning.case import Case
from pola_eqx.tuning.function import FunctionLoader, typed_space
from pola_eqx.tuning.listing import describe_searches
from pola_eqx.tuning.plan import Plan
from pola_eqx.tuning.trials import Trials
from tests.runs.helpers import PAIR
from tests.runs.hooked import pair

BASE = f'extends = "{PAIR.as_posix()}"\nupdates = 5\n'
SHAPER = "group.a = { learner.kind = 'good_shepherd', trial.learner.kind = 'naive' }"
INNER, OUTER, BETA = "learner.inner_rate", "learner.outer_rate", "learner.outer_beta"
BONUS, WEIGHT = "learner.entropy_bonus", "learner.shaping_weight"
DEFECTORS = "pool.scripted.always_defect"
# The trials, the seeds of each, the points, and the keys of each case, as docs/results.md has them.
SHIPPED = {
    "compare": (16, 2, 15, {
        "POLA": {OUTER, INNER, BETA},
        "LOLA": {OUTER, INNER},
        "LOQA": {OUTER, BONUS, WEIGHT},
        "Advantage Alignment": {OUTER, BONUS, WEIGHT},
        "PPO": {OUTER, BONUS},
    }),
    "group_reciprocity": (8, 3, 7, {
        "sampled agents=3": {INNER, BETA, DEFECTORS},
        **{f"exact agents={agents}": {INNER, BETA, DEFECTORS} for agents in range(4, 9)},
        "no shaping agents=4": {BETA, DEFECTORS},
    }),
    "norms": (4, 1, 36, {
        f"{rule}, {assessment}": {key}
        for rule, key in
        [("POLA", INNER), ("LOLA", INNER), ("Advantage Alignment", WEIGHT), ("PPO", BONUS)]
        for assessment in ("public", "private")
    }),
    "partner_choice": (6, 1, 6, {
        "PPO": {OUTER}, "LOLA": {OUTER, INNER}, "Advantage Alignment": {OUTER, WEIGHT},
    }),
    "pool": (12, 2, 1, {"": {INNER, BETA}}),
    "reciprocity": (12, 2, 1, {"": {INNER, BETA}}),
    "reciprocity_recurrent": (6, 1, 1, {"": {INNER, OUTER, BETA}}),
    "reputation": (6, 1, 3, {
        "shaping": {INNER, OUTER}, "naive": {OUTER}, "no norm": {INNER, OUTER},
    }),
    "reputation_exact": (4, 1, 3, {"shaping": {INNER}, "naive": set(), "no norm": {INNER}}),
}  # fmt: skip


@pytest.fixture
def plan_of(tmp_path):
    def plan(text, *overrides):
        (tmp_path / "own.toml").write_text(text)
        return Plan.of_layers(*layers_of(str(tmp_path / "own.toml"), overrides))

    return plan


def test_the_table_has_every_shipped_search():
    def searches(path):
        return any(map(space_of, expand_cases(read_layers(path)).values()))

    assert {name for name, path in shipped_experiments().items() if searches(path)} == {*SHIPPED}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_each_shipped_case_searches_what_the_manual_says(name):
    *_, keys = SHIPPED[name]
    plan = Plan.of_layers(*layers_of(name, ()))
    assert {case.base.point.case for case in plan.cases.values()} == keys.keys()
    for label, case in plan.cases.items():
        assert case.space.keys() == keys[case.base.point.case], label
        assert case.objective == ("success" if case.space else None), label


@pytest.mark.parametrize("name", SHIPPED)
def test_each_shipped_point_is_given_its_keys_and_budget(name):
    trials, seeds, count, keys = SHIPPED[name]
    points = expand_cases(layers := read_layers(shipped_experiments()[name]))
    protocol = protocol_of(layers)
    assert (protocol.trials, protocol.seeds, len(points)) == (trials, seeds, count)
    for point, own in points.items():
        without_use = {INNER} if (name, point.case) == ("reputation_exact", "naive") else set()
        assert space_of(own).keys() == keys[point.case] | without_use, point


def test_a_plain_value_pins_a_key_and_one_under_vary_does_not(plan_of):
    plan = plan_of(f"""{BASE}
    search.learner.outer_rate = [1, 2]
    cases.stored.vary = {{ game.factor = [1.5], learner.outer_rate = [3] }}
    cases.heir.extends = "stored"
    cases.pinned = {{ extends = "stored", learner.outer_rate = 4 }}
    cases.repinned = {{ extends = "pinned", vary.learner.outer_rate = [5] }}
    cases.named.vary.learner.outer_rate = [6]
    """)
    found = [(x.space.get(OUTER), x.left_out.get(OUTER)) for x in plan.cases.values()]
    assert found == [([1, 2], None)] * 2 + [(None, f"pinned to {rate}") for rate in (4, 5, 6)]


def test_a_control_may_lack_the_group_that_is_searched_and_judged(plan_of):
    plan = plan_of(f"""{BASE}
    tune.objective = "a.self_play"
    search.group.a.learner.outer_rate = [1, 2]
    cases = {{ control = {{}}, grouped.group.a.count = 1 }}
    """)
    control, grouped = plan.cases.values()
    assert (control.space, control.objective) == ({}, None)
    assert (len(grouped.space), grouped.objective) == (1, "a.self_play")
    assert "a.self_play" in grouped.reported({}).report.scores
    assert not control.reported({}).report.scores


def test_each_case_has_a_default_objective_of_its_own(plan_of):
    plan = plan_of(f"""{BASE}
    [cases]
    plain.search.learner.outer_rate = [1, 2]
    bounded = {{ extends = "plain", success.cooperation = 0.5 }}
    shaper = {{ {SHAPER}, search.group.a.learner.outer_rate = [1, 2] }}
    """)
    expected = {"plain": "worst_self_play", "bounded": "success", "shaper": "a.worst_vs_learners"}
    assert plan.description["objective"] == expected


@pytest.mark.slow
def test_the_default_objective_follows_the_kinds_that_are_searched(plan_of):
    text = f"{BASE}search.group.a.learner.kind = ['good_shepherd'%s]\ngroup.a.count = 1"
    assert plan_of(text % "").description["objective"] == "a.worst_vs_learners"
    with pytest.raises(SettingError, match=r"a.worst_vs_learners for one .* a.worst_self_play for"):
        plan_of(text % ", 'naive'")


def test_show_prints_the_space_objective_and_budget_as_comments(cli, tmp_path):
    (tmp_path / "own.toml").write_text(f"""{BASE}
    tune = {{ trials = 7, seeds = 1 }}
    search.learner = {{ outer_rate = [1, 2], inner_rate = {{ low = 1, high = 9, log = true }} }}
    cases.naive.vary.game.factor = [1.2, 1.4]
    cases.LOLA.learner = {{ kind = "lola", outer_rate = 3 }}
    """)
    printed = cli("show", "own.toml").out
    assert printed.partition("\n\n")[0].splitlines() == [
        "# `pola-eqx tune` would search:",
        '#   "naive", at each of its 2 points: up to 2 trials x 1 seed x 5 updates, '
        "judged by worst_self_play",
        "#     learner.outer_rate: one of [1, 2]",
        "#     learner.inner_rate: not searched, of no use, as the learner 'naive' has no such "
        "setting",
        '#   "LOLA": up to 7 trials x 1 seed x 5 updates, judged by worst_self_play',
        "#     learner.inner_rate: 1.0 to 9.0, log",
        "#     learner.outer_rate: not searched, pinned to 3",
    ]
    assert tomllib.loads(printed)["learner"]["outer_rate"] == 1


def test_show_says_that_a_search_would_be_refused(cli, tmp_path):
    (tmp_path / "own.toml").write_text(f"{BASE}search.learner.inner_rate = [1, 2]")
    assert "would be refused: search.learner.inner_rate" in cli("show", "own.toml").out


def proposed(case, count, folder):
    """The values that take effect in a first batch, and how many of its trials would train."""
    trials = Trials("", case, Protocol(seeds=4), Computations(), folder)
    batch = trials.propose(count)
    return [trials.examine(values).values for values in batch], len(trials.add(batch, ()))


@pytest.mark.slow
def test_trials_differ_in_the_values_that_take_effect(plan_of, tmp_path):
    search = "kind = ['naive', 'lola'], inner_rate = [1, 2], outer_rate = [1, 1.0, [1, 1]]"
    plan = plan_of(f"{BASE}search.learner = {{ {search} }}")
    values, trained = proposed(plan.cases[""], 4, tmp_path)
    found = sorted((x["learner.kind"], x.get(INNER)) for x in values[:3])
    assert (found, trained) == ([("lola", 1), ("lola", 2), ("naive", None)], 3)


@pytest.mark.slow
def test_an_impossible_combination_costs_no_trial(plan_of, tmp_path, capsys):
    plan = plan_of("""
    game.rounds = 2
    estimator.batch = 8
    policy.kind = "tabular"
    critic.kind = "tabular"
    learner = { kind = "ppo", minibatches = 3 }
    search.learner.minibatches = { low = 3, high = 8 }
    """)
    assert "Its own values are impossible" in describe_searches(plan)[-1]
    values, trained = proposed(plan.cases[""], 2, tmp_path)
    assert (sorted(x["learner.minibatches"] for x in values), trained) == ([4, 8], 2)
    assert "which is impossible: learner.minibatches: must divide" in "".join(capsys.readouterr())


def lucky(chance):
    """Agents whose luck is the same for the first seed of a search, whatever the `chance`."""
    modules, first = pair(), []

    def population(key):
        first.append(jax.random.key_data(key).tolist())
        luck = 0.0 if first[-1] == first[0] else chance
        return modules.population(key).annotate(data={"luck": luck})

    return pair(population=population)


@pytest.mark.slow
def test_the_trials_of_a_function_differ_if_the_modules_of_any_seed_do(tmp_path):
    def trained(make, space):
        loader = FunctionLoader(make, {"updates": 1}, Computations())
        return proposed(Case(space, loader, next(loader.probes(space))[1]), 4, tmp_path)[1]

    assert trained(lambda scale, idle: pair(scale=scale), {"scale": [1, 2], "idle": [1, 2]}) == 2
    assert trained(lucky, {"chance": [0.25, 0.5]}) == 2


def test_the_ranges_of_a_function_are_read_as_those_of_a_file():
    def make(a: Annotated[int, "steps"], b: int | None, c: "int | None", d: float, e=1, f=1): ...

    space = dict.fromkeys("abcde", Range(1, 20)) | {"b": Range(1.0, 20.0), "f": Range(1, 2.5)}
    whole = {name: axis.is_whole for name, axis in typed_space(make, space).items()}
    assert whole == {"a": True, "b": True, "c": True, "d": False, "e": True, "f": False}
    with pytest.raises(SettingError, match=r"search.a: expected a whole number, got 18.2"):
        typed_space(make, {"a": [1, 18.2]})


def test_a_function_is_refused_an_absurd_batch_before_it_is_called(tmp_path):
    sizes = {f"tune.{name}": 1000 for name in ("trials", "at_once", "seeds")}
    with pytest.raises(SettingError, match="a batch would train 1,000,000 seeds"):
        tune(lambda rate: pytest.fail("called"), sizes, search={"rate": [1]}, out=tmp_path)
