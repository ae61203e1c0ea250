"""The function from a key to a population that an experiment file describes."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.population import Population
from pola_eqx.config.errors import nearest
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.core.keys import LATER_GROUPS
from pola_eqx.core.state_dict import from_state_dict, to_state_dict
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace
from pola_eqx.strategies.base import Strategy


class NetworkSpec(eqx.Module):
    """Makes a table's network. Unlike partials, equal recipes share a compilation."""

    cls: type
    settings: dict[str, Any]

    def __call__(self, space: ObservationSpace, outputs: int, *, key: PRNGKeyArray) -> Network:
        return self.cls(space, outputs, key=key, **self.settings)


class GroupMaker(eqx.Module):
    """Makes a group's agents, which have one architecture.

    `weights` replace random ones, by name. `data` become the agents' own, and lead with their axis.
    """

    count: int
    policy: NetworkSpec | None = None
    critic: NetworkSpec | None = None
    action_values: bool = False
    scripted: str | Strategy | Network | None = None
    weights: dict[str, Array] = eqx.field(default_factory=dict)
    data: dict[str, Array] = eqx.field(default_factory=dict)

    def create(self, game: Game, key: PRNGKeyArray) -> Population:
        """The group's agents before the first update."""
        return self._without_data(game, key).annotate(data=self.data)

    def _without_data(self, game: Game, key: PRNGKeyArray) -> Population:
        if self.scripted is not None:
            return Population(tree_broadcast(Agent.scripted(game, self.scripted), self.count))
        assert self.policy is not None
        agents = Population.create(
            game,
            policy=self.policy,
            critic=self.critic,
            action_values=self.action_values,
            count=self.count,
            key=key,
        ).agents
        arrays = to_state_dict(agents)
        known = [name for name in arrays if name != "updates"]
        for name, given in self.weights.items():
            if name not in known:
                raise SettingError(f"weights.{name}", f"no such array; {nearest(name, known)}")
            if given.shape not in (shape := arrays[name].shape, shape[1:]):
                raise SettingError(
                    f"weights.{name}",
                    f"expected a shape of {list(shape[1:])}, or {list(shape)} with one for each "
                    f"agent, got {list(given.shape)}",
                )
            arrays[name] = jnp.broadcast_to(given, shape).astype(arrays[name].dtype)
        return Population(from_state_dict(agents, arrays))


class FirstAgents(eqx.Module):
    """Makes the agents of all groups. Unlike a user's function, it is known to be traceable."""

    game: Game
    makers: tuple[GroupMaker, ...]

    def __call__(self, key: PRNGKeyArray) -> Population:
        later_groups = jax.random.split(jax.random.fold_in(key, LATER_GROUPS), len(self.makers))
        by_group = zip(self.makers, [key, *later_groups[1:]], strict=True)
        return Population.mix([maker.create(self.game, key) for maker, key in by_group])
