"""The table of episodes says who did what, in every round that was played."""

import dataclasses
from functools import partial

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest

import pola_eqx as pe
from pola_eqx.analysis.watch import episode_table
from tests.helpers import KEY

pytestmark = pytest.mark.slow


def table_of(game, episodes, population=None):
    population = population or pe.Population.create(game, policy=partial(pe.MLP, hidden=2), key=KEY)
    now = pe.Snapshot(population, game, pe.Frozen(), None, jnp.array(0), KEY, {})
    return pl.DataFrame(episode_table(now, episodes, {"seed": 3}))


class EndsAtMutualDefection(pe.ContributionGame):
    def step(self, state, actions, key):
        result = super().step(state, actions, key)
        metrics = {"round": result.rewards}
        return dataclasses.replace(result, done=(actions == 0).all(), metrics=metrics)


def test_a_pools_rows_follow_its_agents_and_end_with_their_episode():
    plain, names = pe.ContributionGame(factor=1.5), ["always_defect", "tit_for_tat", "grim"]
    population = pe.Population.mix([pe.Agent.scripted(plain, name) for name in names])
    table = table_of(
        EndsAtMutualDefection(factor=1.5, rounds=5), 9, population.annotate(names=names)
    )
    columns = "seed episode round seat agent name action reward game.round"
    assert table.columns == columns.split()
    lengths = set()
    for _, rows in table.group_by("episode"):
        by_seat = {name: rows[name].to_numpy().reshape(-1, 2) for name in rows.columns}
        is_nice = by_seat["name"][0] != "always_defect"
        expected = np.ones((5, 2)) if is_nice.all() else np.array([is_nice, [0, 0]])
        np.testing.assert_array_equal(by_seat["action"], expected)
        np.testing.assert_allclose(by_seat["reward"], 1.5 * expected.mean(1)[:, None] - expected)
        assert by_seat["round"][:, 0].tolist() == list(range(len(expected)))
        assert by_seat["name"][0].tolist() == [names[agent] for agent in by_seat["agent"][0]]
        lengths.add(len(expected))
    assert lengths == {2, 5}


def test_a_societys_rewards_follow_from_its_partners_and_the_parts_of_its_actions():
    table = table_of(pe.Society(pe.Gifts(pe.Donation(benefit=3, rounds=5), 10), 4), 3)
    theirs = table.select("episode", "round", "action.action", "gift", partner_seat="seat")
    table = table.join(theirs, on=["episode", "round", "partner_seat"])
    expected = 3 * table["action.action_right"] - table["action.action"]
    expected += 10 * (table["gift_right"] - table["action.gift"])
    assert len(table) == 3 * 5 * 4
    np.testing.assert_allclose(table["reward"], expected, atol=1e-5)
