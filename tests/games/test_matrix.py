import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from pola_eqx import MatrixGame, SettingError


@pytest.mark.parametrize(
    ("name", "row_payoffs", "symmetric"),
    [
        ("prisoners_dilemma", [-2, 0, -3, -1], True),
        ("stag_hunt", [1, 3, 0, 4], True),
        ("chicken", [-100, 1, -1, 0], True),
        ("matching_pennies", [1, -1, -1, 1], False),
    ],
)
def test_the_named_games_pay_as_documented(name, row_payoffs, symmetric):
    game = MatrixGame(payoffs=name)
    paid = np.array([game.rewards(jnp.array(joint)) for joint in np.ndindex(2, 2)])
    assert paid[:, 0].tolist() == row_payoffs
    assert paid[:, 1].tolist() == (paid[[0, 2, 1, 3], 0] if symmetric else -paid[:, 0]).tolist()
    assert game.symmetric == symmetric


def test_three_players_are_paid_by_the_number_of_other_defectors():
    game = MatrixGame(payoffs="three_player_dilemma", agents=3)
    for joint, seat in itertools.product(np.ndindex(2, 2, 2), range(3)):
        defectors = 2 - (sum(joint) - joint[seat])
        assert (
            game.rewards(jnp.array(joint))[seat] == [[5, 3, 1], [4, 2, 0]][joint[seat]][defectors]
        )
    assert game.symmetric


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"payoffs": "stag"}, "choose from prisoners_dilemma, stag_hunt"),
        ({"payoffs": [[1, 2], [3]]}, "rows of equal length"),
        ({"payoffs": [[1, 2], [3, 4]]}, r"shape is \[2, 2\]"),
        ({"payoffs": "chicken", "agents": 3}, "3 agents need 3 equal axes"),
        ({"payoffs": np.full((2, 2, 2), np.nan)}, "must be finite"),
        ({"payoffs": np.ones((3, 3, 2)), "observation": "share"}, "must be 'full' for 3 actions"),
    ],
)
def test_a_bad_table_is_refused(settings, message):
    with pytest.raises(SettingError, match=message):
        MatrixGame(**settings)
