"""The interface of a hook: written for one seed, applied to all."""

import dataclasses
from typing import Annotated, Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from pola_eqx.agents.groups import group_indices, members_by_name
from pola_eqx.agents.population import Population, with_agents
from pola_eqx.core.axes import nan_unless, nan_unless_in_range, tree_index
from pola_eqx.core.graphs import Everyone, Graph
from pola_eqx.core.settings import Configured, Setting, as_count
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.base import Game
from pola_eqx.learners.per_agent import rule_ids, select_rules
from pola_eqx.learners.sharing import weight_owners
from pola_eqx.learners.update import Algorithm


class Snapshot(eqx.Module):
    """The training state of one seed between two updates, as hooks and tools see it.

    `Results.at` reads one from a run. A hook returns a changed copy, made by `dataclasses.replace`,
    `eqx.tree_at` or `copy_agents`. It may change the first four attributes.

    Attributes:
        population: The agents, with their learner's state.
        game: The game, with its numbers as they now are.
        learner: What trains them, likewise. `rule` looks through any wrappers.
        state: The hook's own arrays, which its `start` made. They are saved with the run.
        update: How many updates there have been.
        key: A random key for this seed, update, hook and method.
        scores: Columns of `metrics.csv` for these agents, each of shape `(agent,)`. `change` and
            `stop` get all of them. `measure` gets the library's, the game's and those of earlier
            hooks, and `start` gets none.
        founders: For each agent, the first agent whose rule and group it has, through any copies.
    """

    population: Population
    game: Game
    learner: Algorithm
    state: Any
    update: Int[Array, ""]
    key: PRNGKeyArray
    scores: dict[str, Float[Array, " agent"]]
    founders: Any = None

    def __post_init__(self) -> None:
        if self.founders is None:
            self.founders = jnp.arange(len(self.population))

    @property
    def groups(self) -> dict[str, Bool[Array, " agent"]]:
        """A mask of each group's agents by its name. A copy is in its parent's group."""
        groups, agents = self.population.groups, len(self.population)
        indices = jnp.asarray(group_indices(groups, agents))[self.founders]
        return {name: indices == i for i, name in enumerate(members_by_name(groups, agents))}

    @property
    def graph(self) -> Graph:
        """The graph of who may meet whom: that of the learner's `Pool`, or else `Everyone`."""
        return self.learner.parts().graph or Everyone()

    @property
    def rules(self) -> list[Any]:
        """The rules inside `learner`, without any pool, self-play or opponent models around them.

        Rules that differ only in their numbers, as a list of rates gives, are one entry. Its
        arrays then have a leading axis, in the order of the agents who began with those rules.
        """
        return self.learner.parts().rules

    @property
    def rule(self) -> Any:
        """The one entry of `rules`, as in `eqx.tree_at(lambda x: x.rule.outer_rate, now, rate)`."""
        if len(rules := self.rules) > 1:
            raise SettingError("hooks", f"the run has {len(rules)} kinds of rule: use now.rules")
        return rules[0]

    def copy_agents(self, parents: Int[Array, " agent"]) -> "Snapshot":
        """Make each agent a copy of its parent: in weights, learner's state, data, rule and group.

        Args:
            parents: For each agent, the index of the one that it becomes. An agent that is its
                own parent stays as it is. Seats stay with the places. All weights become NaN, so
                that the seed fails, if an index is no agent's, if a group's listed `seats` would
                not be kept, or if agents that share weights would get different ones.

        Returns:
            A copy of the snapshot, whose `scores` are still those from before.
        """
        if len(parents) != len(self.population):
            raise AxisError(
                f"parents: expected one for each of {len(self.population)} agents, "
                f"got {len(parents)}"
            )
        if len(self.population.groups) > 1 and rule_ids(self.learner) is None:
            problem = "a copy's group follows its rule, so give a PerAgent, or no groups"
            raise SettingError("copy_agents", problem)
        learner = select_rules(self.learner, parents)
        copies = with_agents(self.population, tree_index(self.population.agents, parents))
        population = nan_unless_in_range(parents, len(parents), copies)
        if any(x.seats is not None or x.share_weights for x in population.groups):
            population = nan_unless(_keeps_groups(self.population, parents), population)
        founders = self.founders[parents]
        return dataclasses.replace(self, population=population, learner=learner, founders=founders)


class Hook(Configured):
    """A callback in a run: it measures the agents, changes things between updates, or stops it.

    A subclass defines any of the four methods, for one seed. They are compiled with the run, so
    they are pure functions of arrays, and use `jnp.where` in place of `if`. What a hook changes
    is saved in every checkpoint, and a resumed run is bit for bit an unbroken one.

    Attributes:
        every: `change` follows every update whose number is a multiple of this.
    """

    every: Annotated[int, Setting("Updates between the hook's changes.", 1)] = eqx.field(
        default=1, converter=as_count, static=True, kw_only=True
    )

    def start(self, now: Snapshot) -> Snapshot:
        """Prepare a seed, before its first update and its first scores.

        Args:
            now: The seed at update 0, with a `state` of `None`.

        Returns:
            The snapshot to train from. Here alone may a hook add arrays, to its `state` or to the
            agents' `data`.
        """
        return now

    def change(self, now: Snapshot) -> Snapshot:
        """Change the population, the game's numbers or the learner's, after an update.

        Args:
            now: The seed as that update left it. Its rows of metrics and its checkpoint are
                made after the change.

        Returns:
            The snapshot to go on from. Its arrays keep their shapes, and all else stays the same.
        """
        return now

    def measure(self, now: Snapshot) -> dict[str, ArrayLike]:
        """Add columns to `metrics.csv`, which get curves and can be `success` keys.

        Args:
            now: The seed at an update that is scored.

        Returns:
            By name, an array of shape `(agent,)`, or one number for the whole population.
        """
        return {}

    def stop(self, now: Snapshot) -> ArrayLike:
        """Say whether a seed has trained enough. The run ends when all its sound seeds have.

        Args:
            now: The seed after a multiple of `evaluation.every` updates.

        Returns:
            One truth value.
        """
        return False


def find_founders(
    first: Int[Array, " agent"] | None, now: Int[Array, " agent"] | None, agents: int
) -> Int[Array, " {agents}"]:
    """Return the first agent that each place descends from, given a learner's `rule_ids`."""
    if first is None or now is None:
        return jnp.arange(agents)
    return jnp.argsort(first)[jnp.searchsorted(jnp.sort(first), now)]


def _keeps_groups(population: Population, parents: Int[Array, " agent"]) -> Bool[Array, ""]:
    listed = [x.seats and frozenset(x.seats) for x in population.groups for _ in range(x.count)]
    kinds = list(dict.fromkeys(listed))
    seats, owners = (
        jnp.array(list(map(kinds.index, listed))),
        jnp.asarray(weight_owners(population)),
    )
    return ((seats[parents] == seats) & (owners[parents] == owners[parents[owners]])).all()
