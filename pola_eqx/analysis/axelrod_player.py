"""A trained agent as a player of the Axelrod library."""

import hashlib
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.core.state_dict import to_state_dict
from pola_eqx.errors import AxisError, SettingError, import_extra
from pola_eqx.evaluation.responses import views_of
from pola_eqx.games.base import Game
from pola_eqx.games.last_round import COOPERATE
from pola_eqx.networks.base import Network, checked_call, remembers
from pola_eqx.networks.context import Context


def axelrod_player(game: Game, agent: Agent, name: str | None = None) -> Any:
    """An agent as an `axelrod.Player`, for that library's matches and tournaments.

    It needs the `axelrod` extra. The agent sees each round as in `game`, whatever the tournament's
    payoffs, and draws its actions from the tournament's seed.

    Args:
        game: The game that the agent was trained in: two seats, with two actions each.
        agent: One agent, such as `population[0]`.
        name: Its name in the results. By default the agent's own, or else "pola_eqx" and a
            checksum of its policy, since Axelrod tells players apart by their names.

    Returns:
        The player.

    Raises:
        SettingError: If the game is not of that kind.
    """
    if game.agents != 2:
        raise SettingError("game", f"Axelrod's matches have 2 seats, and this has {game.agents}")
    views, policy = views_of(game), agent.policy
    if agent.updates.ndim or agent.observation_size != views.shape[1]:
        raise AxisError("expected one agent that was made for this game, such as population[0]")
    axelrod = import_extra("axelrod", "axelrod")
    actions = (axelrod.Action.D, axelrod.Action.C)
    weights = b"".join(x.tobytes() for x in jax.device_get(to_state_dict(policy)).values())
    checksum = hashlib.sha256(eqx.tree_pformat(policy).encode() + weights).hexdigest()[:8]

    # A class for each agent, since Axelrod makes a player anew from its class for every match.
    class TrainedPlayer(axelrod.Player):
        classifier = {  # noqa: RUF012
            "memory_depth": float("inf") if remembers(policy) else 1,
            "stochastic": True,
            "long_run_time": False,
            "inspects_source": False,
            "manipulates_source": False,
            "manipulates_state": False,
        }

        def __eq__(self, other: Any) -> bool:
            # Axelrod's own would see no weights, and cannot compare the arrays of a memory.
            is_same_agent = getattr(other, "checksum", None) == checksum and other.name == self.name
            return is_same_agent and other.history == self.history

        def __reduce__(self) -> tuple:
            return axelrod_player, (game, agent, self.name), vars(self)

        def strategy(self, opponent: Any) -> Any:
            if played := len(self.history):
                outcome = 2 * actions.index(self.history[-1]) + actions.index(opponent.history[-1])
            else:
                outcome, self.memory = -1, policy.initial_memory()
                self.episode = jnp.uint32(self._random.randint(0, 2**31))
            context = Context(None, self.episode, jnp.asarray(played))
            self.memory, chance = _act(policy, self.memory, views[outcome], context)
            return self._random.random_choice(float(chance))

    TrainedPlayer.name = name or agent.name or f"pola_eqx {checksum}"
    TrainedPlayer.checksum = checksum
    return TrainedPlayer()


@eqx.filter_jit
def _act(policy: Network, memory: PyTree, seen: Array, context: Context) -> tuple[PyTree, Array]:
    memory, logits = checked_call(policy, memory, seen, context)
    return memory, jax.nn.softmax(logits.astype(float))[COOPERATE]
