"""What one seed of an experiment trains: its game, its learner and its first agents."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.agents.population import Population
from pola_eqx.axes import repeat
from pola_eqx.config.errors import nearest
from pola_eqx.estimators.base import Estimator
from pola_eqx.evaluation.scores import evaluate
from pola_eqx.games.base import Game
from pola_eqx.graphs import Everyone, Graph
from pola_eqx.learners.base import Learner
from pola_eqx.named import from_named, to_named
from pola_eqx.network import Network, ObservationSpace
from pola_eqx.settings import SettingError
from pola_eqx.training import TrainState


class Recipe(eqx.Module):
    """Makes a table's network. Unlike partials, equal recipes share a compilation."""

    cls: type
    settings: dict[str, Any]

    def __call__(self, space: ObservationSpace, outputs: int, *, key: PRNGKeyArray) -> Network:
        return self.cls(space, outputs, key=key, **self.settings)


class Group(eqx.Module):
    """Neighbouring seats of one architecture.

    `weights` replace random ones, by name. `data` become the agents' own, and lead with their axis.
    """

    count: int
    policy: Recipe | None = None
    critic: Recipe | None = None
    action_values: bool = False
    scripted: str | None = None
    weights: dict[str, Array] = eqx.field(default_factory=dict)
    data: dict[str, Array] = eqx.field(default_factory=dict)

    def create(self, game: Game, key: PRNGKeyArray) -> Population:
        """The group's agents before the first update."""
        return self._without_data(game, key).annotate(data=self.data)

    def _without_data(self, game: Game, key: PRNGKeyArray) -> Population:
        if self.scripted is not None:
            return Population(repeat(Agent.scripted(game, self.scripted), self.count))
        assert self.policy is not None
        agents = Population.create(
            game,
            policy=self.policy,
            critic=self.critic,
            action_values=self.action_values,
            count=self.count,
            key=key,
        ).agents
        arrays = to_named(agents)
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
        return Population(from_named(agents, arrays))


class Setup(eqx.Module):
    """All that a seed's training depends on. The last three fields are `evaluate`'s options."""

    game: Game
    learner: Learner
    groups: tuple[Group, ...]
    scorer: Estimator
    graph: Graph = eqx.field(default_factory=Everyone)
    vs_copy: bool = False

    @eqx.filter_jit
    def start(self, seed: int | Int[Array, ""]) -> TrainState:
        """The state before the first update."""
        weights_key, train_key, _ = jax.random.split(jax.random.key(seed), 3)
        later_groups = jax.random.split(jax.random.fold_in(weights_key, 2**30), len(self.groups))
        keys = [weights_key, *later_groups[1:]]
        parts = [group.create(self.game, key) for group, key in zip(self.groups, keys, strict=True)]
        return TrainState.create(self.game, self.learner, Population.mix(parts), train_key)

    def score(
        self, seed: int | Int[Array, ""], state: TrainState
    ) -> dict[str, Float[Array, " agent"]]:
        """Scores on episodes that training never sees."""
        key = jax.random.fold_in(jax.random.split(jax.random.key(seed), 3)[2], state.update)
        return evaluate(
            self.game,
            state.population,
            key,
            estimator=self.scorer,
            graph=self.graph,
            vs_copy=self.vs_copy,
        )
