"""Many agents as one module, stacked along a leading axis."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, SupportsIndex, cast, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray
from typing_extensions import TypeVar

from pola_eqx.agents.agent import (
    Agent,
    AnyAgent,
    Critic,
    NewCritic,
    NewPolicy,
    Policy,
    State,
    describe_actions,
    replace,
)
from pola_eqx.agents.data import as_data, pad_data
from pola_eqx.agents.groups import (
    Group,
    Seats,
    concatenate_groups,
    select_groups,
    sharing_weights,
    trained_seats,
    with_rest_group,
)
from pola_eqx.agents.labels import Label, Labels, merge_choices
from pola_eqx.core.axes import (
    Batched,
    Index,
    agent_count,
    concatenate,
    from_start,
    nan_unless_in_range,
    replace_unchecked,
    stack,
    tree_broadcast,
    tree_index,
    tree_set,
)
from pola_eqx.core.checking import describe, is_tracer
from pola_eqx.core.settings import checked_count
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.games.base import Game
from pola_eqx.networks.one_of import NoCritic, join_networks

NewState = TypeVar("NewState", default=Any)
Metadata = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Population(eqx.Module, Generic[Policy, Critic, State]):
    """One `Agent` whose every array has a leading `agent` axis.

    Index it as you would a list or an array. `population[2]` and `population["alice"]` are
    agents. A slice, a mask, an array of indices or a list of names gives a smaller population.
    Indices may be traced, and a traced one that is out of range gives NaN weights.

    Attributes:
        agents: The batched agent, as in `population.agents.policy.table[agent, row, action]`.
        groups: Its groups in order, if it has any. They are static, and stay as agents learn.
        shared_state: An `Algorithm`'s one state for all the agents, such as a joint critic: any
            tree of arrays, without the agent axis. A selection or a `mix` of agents has none.
    """

    agents: Batched[Agent[Policy, Critic, State], "agent"]
    groups: tuple[Group, ...] = eqx.field(default=(), static=True)
    shared_state: Any = eqx.field(default=None, metadata={"unbatched": True})

    def __init__(
        self,
        agents: Agent[Policy, Critic, State],
        groups: Sequence[Group] = (),
        shared_state: Any = None,
    ) -> None:
        count = agent_count(agents)
        self.groups = with_rest_group(groups, count) if groups else ()
        self.agents = replace(agents)  # refills the networks' `AgentData`
        self.shared_state = shared_state

    @classmethod
    def create(
        cls,
        game: Game,
        *,
        policy: Callable[..., NewPolicy],
        critic: Callable[..., NewCritic] | None = None,
        action_values: bool = False,
        count: SupportsIndex | None = None,
        names: Sequence[str | None] | np.ndarray | None = None,
        data: Mapping[str, Any] | None = None,
        metadata: Metadata | None = None,
        groups: Sequence[Group] | None = None,
        key: PRNGKeyArray,
    ) -> "Population[NewPolicy, NewCritic]":
        """Create agents of one architecture, each with its own random weights.

        Args:
            game: The game whose observations and actions they must fit.
            policy: Makes a policy, as `policy(observation_space, outputs, key=key)`. Give a
                `Network` class, or `functools.partial(GRU, hidden=16)` for other settings.
            critic: Makes a critic in the same way. Without it, the agents have none.
            action_values: Make each critic a Q-network, with a value for each action, for LOQA.
            count: The number of agents. The default is one for each seat, and more make a pool.
            names: As in `annotate`.
            data: As in `annotate`.
            metadata: As in `annotate`.
            groups: As in `annotate`.
            key: Draws the weights.

        Returns:
            The population, without learner state.
        """
        agents = checked_count("count", game.agents if count is None else count)

        def create_agent(key: PRNGKeyArray) -> Agent[NewPolicy, NewCritic]:
            return Agent.create(
                game, policy=policy, critic=critic, action_values=action_values, key=key
            )

        batched = eqx.filter_vmap(create_agent)(jax.random.split(key, agents))
        population = cast("type[Population[Any, Any]]", cls)(batched)
        return population.annotate(names=names, data=data, metadata=metadata, groups=groups)

    @classmethod
    def stack(
        cls, agents: Sequence[Agent[NewPolicy, NewCritic, NewState]]
    ) -> "Population[NewPolicy, NewCritic, NewState]":
        """Stack single agents into a population: the opposite of `unstack`.

        Args:
            agents: Single agents of one architecture. For different ones, use `mix`.

        Returns:
            Their population, with their learner state.
        """
        _require_single("agents", agents)
        return cast("type[Population[Any, Any, Any]]", cls)(stack(_with_merged_labels(agents)))

    @classmethod
    def mix(cls, parts: "Sequence[Agent | Population]") -> "Population":
        """Join agents and populations of any architectures.

        Where architectures differ, `population[i].policy.chosen` is an agent's own network.

        Args:
            parts: Agents and populations for one game, in order.

        Returns:
            Their population, with their groups and without learner state. Data that an agent lacks
            is zero.
        """
        _require_single("parts", [part for part in parts if not isinstance(part, Population)])
        batches = [p.agents if isinstance(p, Population) else tree_broadcast(p, 1) for p in parts]
        if len(sizes := {(batch.observation_size, batch.actions) for batch in batches}) != 1:
            raise AxisError(f"expected agents for one game, got observations, actions of {sizes}")
        if len(kinds := set(map(describe_actions, batches))) != 1:
            raise AxisError(f"expected agents for one game, got actions from {sorted(kinds)}")
        counts = [len(batch.updates) for batch in batches]
        data = pad_data([batch.data for batch in batches], counts)
        batches = [replace(batch, data=own) for batch, own in zip(batches, data, strict=True)]
        critic = None
        if any(batch.critic is not None for batch in batches):
            critic = join_networks([batch.critic or NoCritic() for batch in batches], counts)
        agents = replace(
            Agent(NoCritic(), None, *sizes.pop()),
            action_distribution=batches[0].action_distribution,
            policy=join_networks([batch.policy for batch in batches], counts),
            critic=critic,
            updates=concatenate([batch.updates for batch in batches]),
            data=concatenate(data),
            labels=concatenate([batch.labels for batch in _with_merged_labels(batches)]),
        )
        own_groups = [part.groups if isinstance(part, Population) else () for part in parts]
        groups = (
            concatenate_groups(map(with_rest_group, own_groups, counts)) if any(own_groups) else ()
        )
        return cast("type[Population]", cls)(agents, groups)

    @property
    def names(self) -> tuple[str | None, ...]:
        """Each agent's name, or `None` if it has none. Compiled code cannot read them."""
        return tuple(label.name for label in self._labels())

    def annotate(
        self,
        *,
        names: Sequence[str | None] | np.ndarray | None = None,
        data: Mapping[str, Any] | None = None,
        metadata: Metadata | None = None,
        groups: Sequence[Group] | None = None,
    ) -> "Population[Policy, Critic, State]":
        """Attach names, data, metadata or groups. Anything not given stays as it is.

        Args:
            names: A name for each agent, for tables and figures.
            data: Arrays to add to `Agent.data`. Each leads with the agent axis, or is one
                number for all agents.
            metadata: Other values to add to `Agent.metadata`: one dictionary for all agents, or
                a list with one for each.
            groups: Groups, which take the agents in order. Any that are left are the "others".

        Returns:
            A copy of the population.
        """
        arrays = {name: self._broadcast_data(name, array) for name, array in as_data(data).items()}
        labels = self.agents.labels
        if names is not None or metadata is not None:
            changes = self._per_agent("names", names), self._per_agent("metadata", metadata)
            labels = Labels.of(list(map(Label.updated, self._labels(), *changes)))
        agents = replace(self.agents, data=self.agents.data | arrays, labels=labels)
        return type(self)(agents, self.groups if groups is None else groups, self.shared_state)

    def unstack(self) -> list[Agent[Policy, Critic, State]]:
        """Return the agents as a list, for use outside compiled code."""
        return [self[index] for index in range(len(self))]

    def replace(self, index: SupportsIndex, agent: Agent) -> "Population[Policy, Critic, State]":
        """Replace one agent.

        Args:
            index: Its index. A traced one that is out of range makes an agent NaN.
            agent: The newcomer, with the same architecture, learner state and keys of data.

        Returns:
            A copy of the population.
        """
        _require_single("agent", [agent])
        place = self.checked_index(index)
        for name, members in sharing_weights(self.groups, len(self)).items():
            if is_tracer(place) or place in members:
                problem = "its agents hold one policy, so `replace` may not reach one of them"
                raise SettingError(f"group.{name}.share_weights", problem)
        agents, agent = _with_merged_labels([self.agents, agent])
        if is_tracer(place):  # JAX would drop a write that is out of range
            agent, place = nan_unless_in_range(place, len(self), agent), place % len(self)
        return replace_unchecked(self, agents=replace(tree_set(agents, place, agent)))

    def checked_index(self, index: SupportsIndex) -> Index:
        """Refuse an index that is out of range, which JAX would silently clamp.

        Args:
            index: An agent's index, which may count from the end.

        Returns:
            The index, counted from 0. A traced one cannot be refused, and stays out of range.
        """
        if is_tracer(index):
            return from_start(jnp.asarray(index), len(self))
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no agent {index} in a population of {len(self)}")
        return index % len(self)

    @overload
    def __getitem__(self, index: int | np.integer | str) -> Agent[Policy, Critic, State]: ...  # pyright: ignore[reportOverlappingOverload]
    @overload
    def __getitem__(self, index: slice | Sequence) -> "Population[Policy, Critic, State]": ...
    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...  # an array's type hides its axes
    def __getitem__(self, index: Any) -> Any:
        """Return one agent for a name or a single index, and otherwise a population."""
        if isinstance(index, str):
            return tree_index(self.agents, self._index_of(index))
        if isinstance(index, SupportsIndex) and np.ndim(index) == 0:  # pyright: ignore[reportArgumentType]
            return self._take(self.checked_index(index))
        chosen = self._as_indices(index)
        if not is_tracer(chosen):
            groups = select_groups(self.groups, chosen.tolist())
        elif any(group.seats is not None for group in self.groups):
            raise IndexError("index: agents with listed seats need indices known before compiling")
        else:
            groups = ()
        return Population(self._take(chosen), groups)

    def __iter__(self) -> Iterator[Agent[Policy, Critic, State]]:
        return iter(self.unstack())

    def __contains__(self, item: object) -> bool:
        """Return True if an agent has this name, or is this agent."""
        return item in (self.names if isinstance(item, str) else self.unstack())

    def __len__(self) -> int:
        return agent_count(self.agents)

    def _take(self, index: Index | Int[ArrayLike, "..."]) -> Agent[Policy, Critic, State]:
        agents = tree_index(self.agents, index)
        return nan_unless_in_range(index, len(self), agents) if is_tracer(index) else agents

    def _labels(self) -> list[Label]:
        labels = self.agents.labels
        return [Label()] * len(self) if labels is None else labels.to_list()

    def _index_of(self, name: str) -> int:
        if (count := self.names.count(name)) != 1:
            raise IndexError(f"expected one agent named {name!r}, found {count}")
        return self.names.index(name)

    def _as_indices(self, selection: Any) -> Int[Array | np.ndarray, " chosen"]:
        """Convert a slice, a mask, or a list of indices or names, to indices from 0."""
        if isinstance(selection, slice):
            selection = list(range(len(self))[selection])
        elif isinstance(selection, list | range):
            selection = [self._index_of(x) if isinstance(x, str) else x for x in selection]
        elif not eqx.is_array(selection):
            raise IndexError(
                "index: expected a whole number, a name, a slice, a mask or a list of indices, "
                f"got {describe(selection)}"
            )
        chosen = jnp.asarray(selection)
        is_traced = any(map(is_tracer, jax.tree.leaves(selection)))
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
            raise IndexError(f"index: expected one axis of indices, got {describe(chosen)}")
        if chosen.dtype == bool and (is_traced or len(chosen) != len(self)):
            raise IndexError(f"index: a mask needs {len(self)} entries, known before compiling")
        if is_traced:
            return from_start(chosen, len(self))
        known = np.flatnonzero(selection) if chosen.dtype == bool else np.asarray(selection)
        if not len(known):
            raise IndexError("index: it selects no agent, and a population cannot be empty")
        self.checked_index(known.min())
        self.checked_index(known.max())
        return known.astype(int) % len(self)

    def _broadcast_data(self, name: str, array: Array) -> Array:
        if array.ndim == 0:
            return tree_broadcast(array, len(self))
        if len(array) != len(self):
            raise AxisError(f"data.{name}: expected {len(self)} entries, got {len(array)}")
        return array

    def _per_agent(self, key: str, given: Any) -> list[Any]:
        if given is None or isinstance(given, Mapping):
            return [given] * len(self)
        if isinstance(given, str) or len(given) != len(self):
            raise SettingError(key, f"expected a list of {len(self)}, got {describe(given)}")
        return list(given)


def seats_of(game: Game, population: Population) -> Seats:
    """Return the mask of the seats in which each agent of `population` trains."""
    return trained_seats(population.groups, len(population), game.agents)


def with_agents(population: Population, agents: Agent) -> Any:
    """Return a population of `agents`, with the groups and the shared state of `population`."""
    return Population(agents, population.groups, population.shared_state)


def restore_groups(before: Population, after: Population, owner: str) -> Any:
    """Return `after` with the groups of `before`, which `owner` may have dropped or reordered."""
    if unknown := {x.name for x in after.groups} - {x.name for x in before.groups}:
        raise SettingError(owner, f"cannot add the group {min(unknown)}: give it to the population")
    return replace_unchecked(after, groups=before.groups)


def _require_single(key: str, agents: Sequence[object]) -> None:
    for agent in agents:
        if not isinstance(agent, Agent):
            raise AxisError(f"{key}: expected an Agent, got {describe(agent)}")
        if agent.updates.ndim:
            raise AxisError(f"{key}: expected a single Agent, got a batch of {len(agent.updates)}")


def _with_merged_labels(parts: Sequence[AnyAgent]) -> list[AnyAgent]:
    """Give all `parts` the same static list of labels, so that they can be joined."""
    labels = merge_choices([part.labels for part in parts], [part.updates.shape for part in parts])
    return [replace(part, labels=own) for part, own in zip(parts, labels, strict=True)]
