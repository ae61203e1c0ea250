"""Heat maps can be read at any size, and their rows and spreads claim only what holds."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import pola_eqx as pe
from pola_eqx.analysis.entrants import Entrant, Section
from pola_eqx.analysis.explain import explain_agents
from pola_eqx.analysis.figures import COLUMN, PAGE, paper_style
from pola_eqx.analysis.findings import as_texts
from pola_eqx.analysis.heat_maps import HeatMap, draw_heat_maps
from pola_eqx.analysis.probing import probe_agents
from pola_eqx.analysis.roles import roles_of
from tests.helpers import slow

KEY = jax.random.key(0)


def assert_legible(figure):
    """No text leaves the figure, and no two labels of rows or texts of cells overlap."""
    FigureCanvasAgg(figure).draw()
    whole, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(whole.x0, whole.y0, width - whole.x1, height - whole.y1) > -0.01
    for axes in figure.axes:
        level = [text for text in axes.get_xticklabels() if text.get_rotation() != 45]
        cells = [text for text in axes.texts if "\n" not in text.get_text()]
        for texts in (axes.get_yticklabels(), level, cells):
            boxes = [text.get_window_extent() for text in texts if text.get_text()]
            assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
        label = axes.yaxis.label.get_window_extent()
        assert not axes.get_ylabel() or 0 <= label.y0 < label.y1 <= figure.bbox.y1


def league_map(labels, **cell):
    entrants = [Entrant(x, [], (0, 1), None if x == "always_defect" else x) for x in labels]
    spread = {"lowest": -2, "highest": -1, "standard_error": 0.1} | cell
    rewards = np.linspace(-2, -1, len(labels) ** 2)
    pairs = zip(itertools.product(labels, labels), rewards, strict=True)
    cells = [{"against": other, "reward": reward} | spread for (_, other), reward in pairs]
    return Section("any", entrants, entrants).heat_map(cells, "episodes")


def drawn(*heat_maps):
    with paper_style():
        return draw_heat_maps(*heat_maps)


@pytest.mark.parametrize(
    ("count", "name", "width"),
    [
        (2, "my_run", COLUMN),
        slow(9, "$Advantage Alignment$", PAGE),
        slow(4, "long " * 40, PAGE),
        slow(36, "Advantage Alignment", PAGE),
    ],
)
def test_a_league_of_any_size_is_legible_and_only_code_names_become_words(count, name, width):
    labels = [*(f"{name}{number}" for number in range(count - 1)), "always_defect"]
    figure = drawn(heat_map := league_map(labels))
    assert_legible(figure)
    axes, colours = figure.axes
    assert figure.get_figwidth() == width and colours.get_ylabel() == "Reward per round"
    first, *_, last = (text.get_text() for text in axes.get_yticklabels())
    assert first.startswith(name[:10]) and first.endswith("0") and last == "always-defect"
    assert heat_map.rows == labels
    np.testing.assert_array_equal(axes.collections[0].get_array(), heat_map.values)


def test_seeds_show_their_extremes_and_only_one_training_shows_an_error():
    several, one = league_map(["a"]), league_map(["a"], highest=-2)
    assert several.texts == [["-2.000\n(-2.000, -1.000)"]] and "±" not in several.note
    assert one.texts == [["-2.000\n±0.100"]] and "standard error over episodes" in one.note


def test_a_small_gain_beside_large_rewards_has_a_scale_of_its_own():
    values = np.array([[100, 101, 0.02], [102, 103, 0.01]])
    table = "", ["a", "b"], ["x", "y", "gain"], values, as_texts(values)
    cells, bars, _ = drawn(HeatMap(*table, ("Reward", "", ""), has_bars=True)).axes
    assert cells.collections[0].get_clim() == (100, 103) and bars.get_xlim()[1] < 0.04
    assert [bar.get_width() for bar in bars.patches] == [0.02, 0.01]


def snapshot(game, strategies, learner, groups=()):
    agents = pe.Population.mix([pe.Agent.scripted(game, name) for name in strategies]).agents
    return pe.Snapshot(pe.Population(agents, groups), game, learner, None, jnp.array(0), KEY, {})


@pytest.mark.slow
def test_no_row_averages_over_groups_or_over_frozen_agents_and_learners():
    game, naive = pe.ContributionGame(rounds=2), pe.Naive(estimator=pe.Exact())
    strategies = ["always_defect"] * 2 + ["always_cooperate"] * 38
    rules = pe.PerAgent([pe.Frozen()] * 3 + [naive] * 37)
    runs = {"a": {0: snapshot(game, strategies, pe.Pool(rules), (pe.Group("mean", 2),))}}
    probed = probe_agents(runs, {"a": ["CC"]})
    means = [["a (mean)", "0.000"], ["a (others, frozen)", "1.000"], ["a (others)", "1.000"]]
    assert probed.printed[1].rows == means
    assert probed.columns["group"].tolist() == ["mean"] * 2 + ["others"] * 38
    kinds = [row[0].partition(":")[0] for row in explain_agents(runs, 0.9, {}).printed[1].rows]
    assert kinds == ["37 x others", "2 x mean", "1 x others, frozen"]


def test_seats_set_agents_apart_only_if_they_differ():
    unlike = pe.MatrixGame(np.arange(8.0).reshape(2, 2, 2))
    for game, roles in ((unlike, ["seat 0", "seat 1"]), (pe.ContributionGame(), ["", ""])):
        assert roles_of(snapshot(game, ["always_defect"] * 2, pe.Frozen())) == roles
