"""The picture of an episode tells what its arrays do."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pola_eqx as pe
from pola_eqx.analysis.figures import PAGE, new_figure, paper_style
from pola_eqx.analysis.timeline import Cast, draw_timeline, timeline_grid
from pola_eqx.analysis.tracks import Track, partners_in, tracks_of
from pola_eqx.analysis.watch import episode_table, watch_episode
from pola_eqx.estimators.episodes import play_episodes
from pola_eqx.games.coin import CoinState, seat_colours
from tests.evaluation.test_heat_maps import assert_legible
from tests.helpers import slow

KEY = jax.random.key(0)


def played(game):
    """Return an episode of agents who act at random, its rewards, and its tracks by title."""
    population = pe.Population.create(game, policy=partial(pe.MLP, hidden=2), key=KEY)
    play = play_episodes(game, pe.Lineup.of(population.agents.policy), 1, KEY)
    tracks = {track.title: track for track in tracks_of(game, play, KEY)}
    return play, np.asarray(play.rewards[..., 0]), tracks


def is_one_of(track, *kinds):
    return np.isin(track.values, [track.kinds.index(kind) for kind in kinds])


def sent_and_received(track):
    """Count each seat's links, which must agree with the colour of its cells."""
    counts = np.zeros((2, *track.values.shape))
    for end, kind in enumerate(track.kinds[1:3]):
        np.add.at(counts[end], (track.links[:, 1 + end], track.links[:, 0]), 1)
        np.testing.assert_array_equal(counts[end] > 0, is_one_of(track, kind, "both"))
    assert counts.any()
    return counts


@pytest.mark.slow
def test_moves_gifts_and_fines_at_a_table_add_up_to_the_rewards():
    inner = pe.Trembling(pe.ContributionGame(agents=5, factor=2, rounds=9), 0.3)
    play, rewards, tracks = played(pe.Messages(pe.Punishment(pe.Gifts(inner, 10), 1000, 100), 3))
    gave = is_one_of(tracks["Moves"], "cooperates")
    assert (gave != play.actions["action"][..., 0]).any()  # as trembles are shown
    (gifts, presents), (fines, fined) = (sent_and_received(tracks[x]) for x in ("Gifts", "Fines"))
    expected = 2 * gave.mean(0) - gave + 10 * (presents - gifts) - 100 * fines - 1000 * fined
    np.testing.assert_allclose(rewards, expected, atol=1e-3)
    np.testing.assert_array_equal(tracks["Message chosen"].values, play.actions["message"][..., 0])


@pytest.mark.slow
def test_no_recipient_is_named_if_a_tremble_may_have_changed_it():
    play, _, tracks = played(
        pe.Trembling(pe.Gifts(pe.ContributionGame(agents=3, rounds=9), 1), 0.5)
    )
    assert tracks["Gifts"].links is None and "receives" not in tracks["Gifts"].kinds
    np.testing.assert_array_equal(is_one_of(tracks["Gifts"], "gives"), play.metrics["gift"][..., 0])


@pytest.mark.slow
@pytest.mark.parametrize("partners", ["leave", "choose"])
def test_a_societys_pairs_labels_and_choices_are_those_that_were_played(partners):
    inner = pe.Gifts(pe.Donation(benefit=3, rounds=12), 10)
    game = pe.Society(inner, 7, partners=partners, norm="image_scoring", first_good=0.5)
    play, rewards, tracks = played(game)
    moves, met = tracks["Moves"], np.asarray(partners_in(game, play, KEY)).T
    helps, is_paired = is_one_of(moves, "helps good", "helps bad"), np.isfinite(moves.values)
    when, who, whom = moves.links.T
    assert (met[who, when] == whom).all() and len(whom) == is_paired.sum()
    expected = np.zeros(rewards.shape)
    for donor, recipient in [(who, whom), (whom, who)][: 1 + (partners == "choose")]:
        np.add.at(expected, (donor, when), -1.0 * helps[donor, when])
        np.add.at(expected, (recipient, when), 3.0 * helps[donor, when])
    gifts, presents = sent_and_received(tracks["Gifts"])
    np.testing.assert_allclose(rewards, expected + 10 * (presents - gifts))

    is_good = is_one_of(tracks["Label as the round begins"], "good")
    assert (is_good[:, 1:] == helps[:, :-1])[is_paired[:, :-1]].all()
    assert (is_one_of(moves, "helps good", "refuses good")[who, when] == is_good[whom, when]).all()
    if partners == "choose":
        times = (met[None] == np.arange(7)[:, None, None]).sum(1)
        np.testing.assert_array_equal(tracks["Times chosen"].values, times.clip(max=3))
        return
    after = tracks["Pair after the round"]
    stays, leaves, is_left = (is_one_of(after, kind) for kind in ("stays", "leaves", "is left"))
    assert stays.any() and (met[:, 1:] == met[:, :-1])[stays[:, :-1]].all()
    assert is_left.any() and np.take_along_axis(leaves, met, 0)[is_left].all()
    if_kind, if_not = (play.actions[f"leave_{x}"][..., 0] for x in ("cooperator", "defector"))
    wants = np.where(np.take_along_axis(helps, met, 0), if_kind, if_not)
    np.testing.assert_array_equal(leaves, wants * is_paired)


@pytest.mark.slow
def test_a_society_in_which_all_stay_good_shows_plain_moves():
    play, _, tracks = played(pe.Society(pe.Donation(rounds=5), 4, norm="none"))
    gave = is_one_of(tracks["Moves"], "cooperates")
    np.testing.assert_array_equal(gave, play.metrics["cooperation"][..., 0])


@pytest.mark.slow
def test_the_coin_games_agents_are_named_in_the_colours_of_their_rings():
    game = pe.CoinGame(rounds=9)
    agents = [pe.Agent.scripted(game, name) for name in ("always_defect", "always_cooperate")]
    population = pe.Population.mix(agents).annotate(names=["$thief", "_fair"])
    now = pe.Snapshot(population, game, pe.Frozen(), None, jnp.array(0), KEY, {})
    drawings = watch_episode(now, 0)
    with paper_style():
        still, (*_, last) = drawings[".pdf"](), drawings[".gif"]()
    assert_legible(still)
    strip, below = still.subfigs
    assert [text.get_text() for text in strip.legends[0].texts[:2]] == ["$thief", "_fair"]
    totals = [line.get_ydata()[-1] for line in below.axes[-1].lines]
    earned = [f"$thief has earned {totals[0]:g}", f"_fair has earned {totals[1]:g}"]
    assert [text.get_text() for text in last.legends[0].texts] == earned
    table = episode_table(now, 2, {})
    assert totals == np.bincount(table["seat"][:18], table["reward"][:18]).tolist()
    coins = below.axes[0].collections[0].get_array()
    assert totals == [(coins[0] > 0).sum(), (coins[1] > 0).sum() - 2 * (coins[0] == 2).sum()]

    picture = game.picture(game.observe(CoinState(jnp.array([2, 6]), jnp.array(4), jnp.array(1))))
    corners = picture[:80, 160:], picture[160:, :80]
    for handle, corner in zip(last.legends[0].legend_handles, corners, strict=True):
        assert np.isclose(corner, np.array(handle.get_color())).all(-1).any()


@pytest.mark.slow
def test_each_of_many_agents_has_a_ring_that_can_be_seen():
    game = pe.CoinGame(agents=64, grid=9)
    picture = np.asarray(game.picture(game.observe(game.reset(KEY)))).reshape(-1, 3)
    pixels = [np.isclose(picture, colour).all(1).sum() for colour in np.asarray(seat_colours(64))]
    assert min(pixels) > 100


@pytest.mark.parametrize(("seats", "rounds"), [(64, 50), slow(2, 1), slow(16, 12), slow(300, 999)])
def test_any_number_of_seats_and_rounds_fits_a_page_and_every_cell_is_drawn(seats, rounds):
    values = np.random.default_rng(0).integers(2, size=(seats, rounds)).astype(float)
    tracks = [Track("Moves", values, ["defects", "cooperates"]), Track("Amount", values / 2)]
    groups = ["one", "two"] + ["others"] * (seats - 2)
    cast = Cast([f"${'long ' * 30}{seat}" for seat in range(seats)], groups)
    rows, _, height = timeline_grid(tracks)
    with paper_style():
        figure = new_figure(PAGE, rows * height)
        draw_timeline(figure, tracks, np.pad(values.cumsum(1), ((0, 0), (1, 0))), cast)
    assert_legible(figure)
    assert figure.get_figheight() < 8
    moves = figure.axes[0]
    np.testing.assert_array_equal((moves.images or moves.collections)[0].get_array(), values)
    if seats > 16:
        assert [text.get_text() for text in moves.get_yticklabels()] == ["one, two", "others"]
