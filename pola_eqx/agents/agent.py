"""One agent's train state: everything that belongs to it and changes as it learns."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray
from typing_extensions import TypeVar

from pola_eqx.agents.data import Data, as_data, with_data
from pola_eqx.agents.labels import Label, Labels
from pola_eqx.core.axes import replace_unchecked, tree_index
from pola_eqx.core.checking import describe
from pola_eqx.core.settings import as_count
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace
from pola_eqx.strategies.base import Strategy
from pola_eqx.strategies.classics import scripted_strategy

# Called as `make(observation_space, outputs, key=key)`: a `Network` class, or a partial of one.
NetworkMaker = Callable[..., Network]

Policy = TypeVar("Policy", bound=Network, default=Network, covariant=True)
Critic = TypeVar("Critic", bound=Network | None, default=Network | None, covariant=True)
State = TypeVar("State", default=Any, covariant=True)
NewPolicy = TypeVar("NewPolicy", bound=Network, default=Network)
NewCritic = TypeVar("NewCritic", bound=Network | None, default=Network | None)


class Agent(eqx.Module, Generic[Policy, Critic, State]):
    """A policy, an optional critic, its learner's state, and anything of the user's own.

    It is generic in the first three, as in `Agent[Tabular, None]`, and each may be left out.
    Change a field with `dataclasses.replace`, in one agent or in a batch.

    Attributes:
        policy: The network that acts.
        critic: The value network, if there is one.
        observation_size: The length of the observations that it was made for.
        actions: The number of actions that it was made for, or of outputs if they are not discrete.
        learner_state: Its learner's state between updates, such as an optimiser's moments.
        updates: Its number of updates. Being a scalar, this also tells one agent from a
            batch of them, whatever the shapes of the weights.
        data: The user's own arrays, by name. They are batched and saved with the agent, and
            never trained. A rule reads and may change them, and a network reads them through a
            field of type `AgentData`.
        labels: Holds `name` and `metadata`.
        action_distribution: That of its game. `None` stands for a `Categorical`.
        is_sharing: True during the update of a group that shares weights, which runs under `vmap`.
            `Optimizer` then averages the members' gradients.
    """

    policy: Policy
    critic: Critic
    observation_size: int = eqx.field(converter=as_count, static=True)
    actions: int = eqx.field(converter=as_count, static=True)
    learner_state: State = None  # pyright: ignore[reportAssignmentType]
    updates: Int[Array, "*agent"] = eqx.field(default_factory=lambda: jnp.zeros((), dtype=int))
    data: Data = eqx.field(default_factory=dict, converter=as_data, kw_only=True)
    labels: Labels | None = eqx.field(default=None, kw_only=True)
    action_distribution: Distribution | None = eqx.field(default=None, static=True, kw_only=True)
    is_sharing: bool = eqx.field(default=False, static=True, kw_only=True)

    def __post_init__(self) -> None:
        if self.data:
            self.policy, self.critic = with_data((self.policy, self.critic), as_data(self.data))

    @classmethod
    def create(
        cls,
        game: Game,
        *,
        policy: Callable[..., NewPolicy],
        critic: Callable[..., NewCritic] | None = None,
        action_values: bool = False,
        name: str | None = None,
        data: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        key: PRNGKeyArray,
    ) -> "Agent[NewPolicy, NewCritic]":
        """Create an agent with random weights.

        Args:
            game: The game whose observations and actions it must fit.
            policy: Makes the policy, as `policy(observation_space, outputs, key=key)`. Give a
                `Network` class, or `functools.partial(GRU, hidden=16)` for other settings.
            critic: Makes the critic in the same way. Without it, the agent has none.
            action_values: Make the critic a Q-network, with a value for each action, for LOQA.
            name: As in `annotate`.
            data: As in `annotate`.
            metadata: As in `annotate`.
            key: Draws the weights.

        Returns:
            The agent, without learner state.
        """
        policy_key, critic_key = jax.random.split(key)
        space, actions = game.observation_space, as_count(game.actions)
        values = actions if action_values else 1
        agent = cls._for_game(
            game,
            _build_network("policy", policy, space, actions, policy_key),
            None if critic is None else _build_network("critic", critic, space, values, critic_key),
        )
        annotated = agent.annotate(name=name, data=data, metadata=metadata)
        return cast("Agent[NewPolicy, NewCritic]", annotated)

    @classmethod
    def scripted(cls, game: Game, name: str | Strategy | Network) -> "Agent":
        """Create an agent that plays a fixed strategy.

        Args:
            game: The game that it will play.
            name: The name of a classic or of one in `game.scripted()`, such as "tit_for_tat". Or
                the strategy itself.

        Returns:
            The agent, which has no critic and nothing to learn.
        """
        return cls._for_game(game, scripted_strategy(game, name), None)

    @classmethod
    def _for_game(
        cls: type["Agent"], game: Game, policy: Network, critic: Network | None
    ) -> "Agent":
        sizes = game.observation_space.size, game.actions
        return cls(policy, critic, *sizes, action_distribution=non_categorical_distribution(game))

    @property
    def name(self) -> str | None:
        """Its name, if it has one. Tables and figures show it. Compiled code cannot read it."""
        return None if self.labels is None else self.labels.name()

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The user's own non-array values, by name.

        They may differ among agents at no cost in compiling. Compiled code can read those that
        are the same for the whole population.
        """
        return {} if self.labels is None else self.labels.metadata()

    def annotate(
        self,
        *,
        name: str | None = None,
        data: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> "Agent[Policy, Critic, State]":
        """Attach a name, data or metadata. Anything not given stays as it is.

        Args:
            name: A name for tables and figures.
            data: Numbers or arrays to add to `data`, such as `{"budget": 10.0}`.
            metadata: Other values to add to `metadata`, such as `{"lineage": "wild"}`.

        Returns:
            A copy of the agent.
        """
        labels = self.labels
        if name is not None or metadata is not None:
            label = Label() if labels is None else labels.to_list()[0]
            labels = tree_index(Labels.of([label.updated(name, metadata)]), 0)
        return dataclasses.replace(self, data=self.data | as_data(data), labels=labels)

    def without_state(self) -> "Agent[Policy, Critic, None]":
        """Drop `learner_state`, which co-players may not read."""
        return cast("Agent[Policy, Critic, None]", replace(self, learner_state=None))


AnyAgent = TypeVar("AnyAgent", bound=Agent[Any, Any, Any])


def replace(agents: AnyAgent, **fields: Any) -> AnyAgent:
    """`dataclasses.replace` that takes a batch too, and refills the networks' `AgentData`."""
    changed = replace_unchecked(agents, **fields)
    if not changed.data:
        return changed
    policy, critic = with_data((changed.policy, changed.critic), changed.data)
    return replace_unchecked(changed, policy=policy, critic=critic)


def non_categorical_distribution(game: Game) -> Distribution | None:
    """Return the game's action distribution, or None for a plain `Categorical`."""
    distribution = game.action_distribution
    return None if type(distribution) is Categorical else distribution


def describe_actions(owner: Agent | Game) -> str:
    """Format the action distribution of agents or of a game on one line, for an error."""
    return eqx.tree_pformat(owner.action_distribution or Categorical(owner.actions), width=10**6)


def _build_network(
    setting: str, make: Any, space: ObservationSpace, outputs: int, key: PRNGKeyArray
) -> Network:
    if isinstance(make, Network):
        name = type(make).__name__
        raise SettingError(
            setting, f"expected the class {name} or a partial of it, got an instance"
        )
    if isinstance(make, type) and not issubclass(make, Network):
        raise SettingError(setting, f"expected a subclass of pola_eqx.Network, got {make.__name__}")
    network = make(space, outputs, key=key)  # pyright: ignore[reportCallIssue]
    if not isinstance(network, Network):
        raise SettingError(setting, f"must make a pola_eqx.Network, but made {describe(network)}")
    return network
