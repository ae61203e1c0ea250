"""What `seats` and the tables `pool` and `identities` make of a game and a learner."""

from typing import Any

from pola_eqx.config.errors import keys_in, keys_under
from pola_eqx.config.options import Identities
from pola_eqx.config.resolve import Resolved
from pola_eqx.core.settings import arguments_of
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.games.wrappers.identified import Identified
from pola_eqx.learners.base import Learner
from pola_eqx.matchmaking.graphs import Graph
from pola_eqx.matchmaking.pool import Pool
from pola_eqx.training.splitting import require_splittable


def seats_at_a_table(settings: dict[str, Any]) -> int:
    """The size of the game."""
    agents = settings["agents"]
    if (seats := settings.get("seats", agents)) > agents:
        raise SettingError("seats", f"{agents} agents cannot fill a table of {seats}")
    return seats


def in_pool(
    resolved: Resolved, game: Game, learner: Learner, graph: Graph
) -> tuple[Learner, dict[str, str]]:
    """`learner` in the experiment's pool, if that adds anything, and the keys without effect."""
    agents, cls = resolved.settings["agents"], resolved.classes["pool"]
    assert cls is not None
    given = resolved.table("pool")
    if scripted := resolved.table("pool.scripted"):
        given["scripted"] = scripted
    defaults = {name: argument.default for name, argument in arguments_of(Pool).items()}
    is_default = cls is Pool and all(value == defaults[name] for name, value in given.items())
    if is_default and agents == game.agents:
        graph.check(agents, game.agents)
        unused = ["pool.present", "pool.snapshots", "pool.redraw"]
        return learner, dict.fromkeys(unused, "no co-player is drawn: set seats or pool.past")

    with keys_in("pool"):
        pool = cls(learner=learner, graph=graph, **given)
    ignored = pool._ignored_in_pool(game, agents)
    return (learner if pool._adds_nothing(game, agents) else pool), ignored


def check_split(settings: dict[str, Any], learner: Learner) -> None:
    """Refuse a `devices.split` that the learner cannot heed."""
    with keys_under("devices."):
        require_splittable(learner, settings["devices.split"])


def with_identities(resolved: Resolved, game: Game) -> tuple[Game, dict[str, str]]:
    """`game` as the `identities` table has it, and the keys without effect."""
    identities = Identities(**resolved.table("identities"))
    if not identities.shown:
        return game, {"identities.tag_size": "identities.shown is false"}
    return Identified(game, resolved.settings["agents"], identities.tag_size), {}
