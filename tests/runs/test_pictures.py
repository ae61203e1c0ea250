import numpy as np
import pytest
from PIL import Image

from pola_eqx.analysis.figures import figure_of_panels
from tests.runs.helpers import TINY, summary

STILL = ["learner.kind=frozen", "updates=1", "seeds=1"]


@pytest.mark.slow
def test_the_coin_game_is_watched_as_an_animation(cli, refused, tmp_path):
    cli("run", TINY, *STILL, "game.kind=coin", "agents=3", "policy.kind=mlp", "--out", "coin")
    cli("watch", "coin", "--out", "film.gif")
    with Image.open(tmp_path / "film.gif") as film:
        assert film.n_frames == 6
        first = np.array(film.convert("RGB"))
        film.seek(5)
        assert (np.array(film.convert("RGB")) != first)[100:].any()  # below the title
    assert "exists" in refused("watch", "coin", "--out", "film.gif")

    cli("run", TINY, *STILL, "game.kind=chicken_coop", "agents=4", "--out", "coop")
    assert (tmp_path / "coop/dominance.png").exists()
    assert summary(tmp_path / "coop")["settled"] == [0]
    assert "different games" in refused("league", "coin", "coop")


def test_a_figure_of_many_scores_has_three_panels_in_a_row():
    three, five = (figure_of_panels(count, 4, 3, "").get_size_inches() for count in (3, 5))
    assert five[0] == three[0] and five[1] > three[1]
