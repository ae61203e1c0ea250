"""Gifts, punishment and messages: what agents may do beside their action in a game."""

import abc
import dataclasses
from typing import Annotated, Any, ClassVar, NamedTuple, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree, Real

from pola_eqx.core.settings import Scalar, Setting, as_count, as_scalar
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.categorical import Categorical
from pola_eqx.distributions.parts import as_parts, inner_part, with_parts
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game, Prefixed, Transition, as_state, guard_listing, own_view_first
from pola_eqx.games.chain import Chain
from pola_eqx.games.scoring import Scoring
from pola_eqx.games.shapes import checked_masks, checked_observations
from pola_eqx.games.wrappers.base import GameWrapper, _Introduced
from pola_eqx.networks.base import Network, NetworkWrapper
from pola_eqx.networks.spaces import ObservationSpace, flags_space, joined, one_hots_space


class _Effect(NamedTuple):
    """What the seats' side actions add to their rewards, show them next, and are reported as."""

    rewards: Float[Array, " agent"]
    shown: Float[Array, "agent shown"]
    metrics: dict[str, Array]


class _SideActions(GameWrapper, keeps=("symmetric", "picture")):
    """Adds a discrete part to the action, and what came of the last ones to the observation.

    The inner game's scripted strategies take choice 0, and ignore what is added.
    """

    _part: ClassVar[str]

    @property
    @abc.abstractmethod
    def _choices(self) -> int: ...

    @property
    @abc.abstractmethod
    def _shown(self) -> ObservationSpace: ...

    @abc.abstractmethod
    def _effect(self, choices: Int[Array, " agent"]) -> _Effect: ...

    def __check_init__(self) -> None:
        with_parts(self.game.action_distribution, {self._part: Categorical(self._choices)})

    @property
    def observation_space(self) -> ObservationSpace:
        return guard_listing(self, joined(self.game.observation_space, self._part, self._shown))

    @property
    def action_distribution(self) -> Distribution:
        return with_parts(self.game.action_distribution, {self._part: Categorical(self._choices)})

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree[Array], Float[Array, "agent shown"]]:
        return as_state(self.game.reset(key)), jnp.zeros((self.agents, self._shown.size))

    def observe(self, state: PyTree) -> Float[Array, "agent feature"]:
        return jnp.concatenate([checked_observations(self.game, state[0]), state[1]], axis=1)

    def action_masks(self, state: PyTree) -> Any:
        return as_parts(self.game.action_distribution, checked_masks(self.game, state[0]))

    def step(self, state: PyTree, actions: PyTree[Array], key: PRNGKeyArray) -> Transition:
        inner = self.game.step(state[0], inner_part(self.game.action_distribution, actions), key)
        effect = self._effect(actions[self._part])
        if effect.metrics.keys() & inner.metrics.keys():
            raise SettingError("game", f"a wrapper adds the metric {self._part!r}: rename yours")
        rewards, metrics = inner.rewards + effect.rewards, inner.metrics | effect.metrics
        return Transition((inner.state, effect.shown), rewards, inner.done, metrics)

    def scripted(self) -> dict[str, Network]:
        size = self.game.observation_space.size
        return {
            name: _Abstaining(Prefixed(strategy, size), self._choices)
            for name, strategy in self.game.scripted().items()
        }

    def chain(self) -> Chain:
        return Game.chain(self)  # which refuses, whatever the inner game has

    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        raise SettingError("probes", f"a history cannot tell of the part {self._part!r}")

    def inner_scoring(self, scoring: Scoring) -> Scoring:
        """Each policy is shown nothing of side actions, and its own are left out."""
        nothing = jnp.zeros((scoring.agents, self._shown.size))
        policies = eqx.filter_vmap(_Introduced)(scoring.policies, nothing, self._choices)
        return dataclasses.replace(scoring, policies=policies)


class _Transfers(_SideActions):
    """Choice 0 does nothing, and choice k pays to change the reward of the k-th next seat."""

    @property
    def _choices(self) -> int:
        return self.agents

    @property
    def _shown(self) -> ObservationSpace:
        return flags_space(1)

    def _transfer(self, choices: Int[Array, " agent"], cost: Scalar, gain: Scalar) -> _Effect:
        acts = (choices > 0).astype(float)
        received = (
            jnp.zeros_like(acts).at[(jnp.arange(self.agents) + choices) % self.agents].add(acts)
        )
        shown = (received > 0).astype(float)[:, None]
        return _Effect(gain * received - cost * acts, shown, {self._part: acts})


class Gifts(_Transfers):
    """Any game, in which an agent may also move reward from itself to one co-player.

    The action gains the part `gift`: 0 for none, or k for the k-th next seat. The observation ends
    with a flag for having just been given one. The metric `gift` is the share of rounds with one.

    Args:
        game: The inner game.
        amount: What a gift moves.
        agents: The inner game's number of seats, if given.
        rounds: Replaces the inner game's number of rounds, if given.
    """

    _part: ClassVar[str] = "gift"
    amount: Annotated[Scalar, Setting("Reward that a gift moves to a co-player.", 0)]

    def __init__(
        self,
        game: Game,
        amount: Real[ArrayLike, ""],
        *,
        agents: SupportsIndex | None = None,
        rounds: SupportsIndex | None = None,
    ) -> None:
        GameWrapper.__init__(self, game, agents=agents, rounds=rounds)
        self.amount = as_scalar(amount)

    def _effect(self, choices: Int[Array, " agent"]) -> _Effect:
        return self._transfer(choices, self.amount, self.amount)


class Punishment(_Transfers):
    """Any game, in which an agent may also pay to lower one co-player's reward.

    The action gains the part `punish`: 0 for no one, or k for the k-th next seat. The observation
    ends with a flag for having just been fined. The metric `punish` is how often one punishes.

    Args:
        game: The inner game.
        fine: What the co-player loses.
        cost: What the agent pays.
        agents: The inner game's number of seats, if given.
        rounds: Replaces the inner game's number of rounds, if given.
    """

    _part: ClassVar[str] = "punish"
    fine: Annotated[Scalar, Setting("What a punished co-player loses.", 0)]
    cost: Annotated[Scalar, Setting("What punishing costs.", 0)]

    def __init__(
        self,
        game: Game,
        fine: Real[ArrayLike, ""],
        cost: Real[ArrayLike, ""],
        *,
        agents: SupportsIndex | None = None,
        rounds: SupportsIndex | None = None,
    ) -> None:
        GameWrapper.__init__(self, game, agents=agents, rounds=rounds)
        self.fine, self.cost = as_scalar(fine), as_scalar(cost)

    def _effect(self, choices: Int[Array, " agent"]) -> _Effect:
        return self._transfer(choices, self.cost, -self.fine)


class Messages(_SideActions):
    """Any game, in which an agent also sends a symbol that its co-players see in the next round.

    The action gains the part `message`. The observation ends with each co-player's last symbol,
    one-hot and in cyclic order, or at the start with zeros. No reward changes.

    Args:
        game: The inner game.
        symbols: How many different messages there are.
        agents: The inner game's number of seats, if given.
        rounds: Replaces the inner game's number of rounds, if given.
    """

    _part: ClassVar[str] = "message"
    symbols: Annotated[int, Setting("How many different messages there are.", 2, 1024)]

    def __init__(
        self,
        game: Game,
        symbols: SupportsIndex,
        *,
        agents: SupportsIndex | None = None,
        rounds: SupportsIndex | None = None,
    ) -> None:
        GameWrapper.__init__(self, game, agents=agents, rounds=rounds)
        self.symbols = as_count(symbols)

    @property
    def _choices(self) -> int:
        return self.symbols

    @property
    def _shown(self) -> ObservationSpace:
        return one_hots_space(self.agents - 1, self.symbols)

    def _effect(self, choices: Int[Array, " agent"]) -> _Effect:
        heard = own_view_first(jax.nn.one_hot(choices, self.symbols, dtype=float))[:, 1:]
        return _Effect(jnp.zeros(self.agents), heard.reshape(self.agents, -1), {})


class _Abstaining(NetworkWrapper):
    """A strategy of the inner game, which takes the first of the added choices."""

    choices: int = eqx.field(static=True)

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " output"]]:
        memory, outputs = self.policy(memory, observation)
        return memory, jnp.concatenate([outputs, Categorical(self.choices).outputs_for(0)])
