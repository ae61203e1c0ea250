"""A game in which actions sometimes go wrong."""

import dataclasses
import functools
from typing import Annotated, Any, SupportsIndex

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, Real

from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.distributions.base import Distribution
from pola_eqx.distributions.composite import Composite
from pola_eqx.distributions.parts import map_choices, over_logits, parts_replacing
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Game, Transition, logits_of
from pola_eqx.games.chain import Chain, StatePolicy
from pola_eqx.games.scoring import Scoring
from pola_eqx.games.shapes import checked_masks, has_masks, require_discrete
from pola_eqx.games.wrappers.base import ChainWrapper, GameWrapper
from pola_eqx.networks.base import NetworkWrapper
from pola_eqx.networks.context import Context

# A tremble strikes all seats alike, and leads to no new observation.
_KEPT = "symmetric", "observation_space", "observe_history", "scripted", "_last_round_reader"


class Trembling(GameWrapper, keeps=_KEPT):
    """A game with discrete actions, each of which is by chance replaced with another.

    Seats tremble independently, scripted ones too, and so do the parts of an action.
    The inner game gets only the actions that
    were carried out, so those are what it pays for, shows and measures, and what a probe's
    history lists.

    Args:
        game: The inner game.
        chance: The chance that an action is replaced. The replacement is drawn uniformly from
            the other actions that the game allows.
        agents: The inner game's number of seats, if given.
        rounds: Replaces the inner game's number of rounds, if given.
    """

    chance: Annotated[Scalar, Setting("Chance that an action is replaced by another.", 0, 1)]

    def __init__(
        self,
        game: Game,
        chance: Real[ArrayLike, ""],
        *,
        agents: SupportsIndex | None = None,
        rounds: SupportsIndex | None = None,
    ) -> None:
        super().__init__(game, agents=agents, rounds=rounds)
        self.chance = as_scalar(chance)
        require_discrete(game, "game", "trembling")
        for name in parts_replacing(game.action_distribution, "action"):
            raise SettingError("game", f"trembling needs numbered actions, but {name} has its own")

    def step(self, state: PyTree, actions: PyTree[Array], key: PRNGKeyArray) -> Transition:
        tremble_key, game_key = jax.random.split(key)
        masks = checked_masks(self, state)
        carried_out = self._carried_out(self.action_distribution, actions, masks, tremble_key)
        return self.game.step(state, carried_out, game_key)

    def _carried_out(
        self, distribution: Distribution, actions: Any, masks: Any, key: PRNGKeyArray
    ) -> PyTree[Array]:
        if isinstance(distribution, Composite):
            keys = jax.random.split(key, len(distribution.parts))
            return {
                name: self._carried_out(part, actions[name], (masks or {}).get(name), keys[place])
                for place, (name, part) in enumerate(distribution.parts)
            }
        # One draw for both: each call to the generator adds to the compile time.
        whether, which = jax.random.uniform(key, (2, self.agents))
        if masks is None:
            others = distribution.outputs - 1
            shifts = 1 + jnp.minimum((which * others).astype(actions.dtype), others - 1)
        else:
            shifts = jax.vmap(_shift_to_allowed)(actions, masks, which).astype(actions.dtype)
        return jnp.where(whether < self.chance, (actions + shifts) % distribution.outputs, actions)

    def chain(self) -> Chain:
        inner = super().chain()
        return _TremblingChain(inner.observations, inner, self.chance)

    def inner_scoring(self, scoring: Scoring) -> Scoring:
        trembling = _MaskedTremblingPolicy if has_masks(self) else _TremblingPolicy
        policies = eqx.filter_vmap(
            lambda policy: trembling(policy, self.chance, self.action_distribution),
            axis_size=scoring.agents,
        )(scoring.policies)
        return dataclasses.replace(scoring, policies=policies)


def _shift_to_allowed(
    action: Int[Array, ""], mask: Bool[Array, " action"], uniform: Scalar
) -> Int[Array, ""]:
    """How far after `action` another allowed one lies, or 0 if there is none."""
    counts = jnp.cumsum(jnp.roll(mask, -action).at[0].set(False))
    return jnp.argmax(counts > uniform * counts[-1])


def _trembled(log_policy: Float[Array, " action"], chance: Scalar) -> Float[Array, " action"]:
    """The log-probabilities of the actions carried out. In logarithms, they stay finite."""
    actions = len(log_policy)
    chances = jnp.where(jnp.eye(actions, dtype=bool), 1 - chance, chance / (actions - 1))
    return jax.nn.logsumexp(jax.vmap(logits_of)(chances) + log_policy[None], axis=1)


class _TremblingChain(ChainWrapper):
    chance: Scalar

    def carried_out(self, log_policy: StatePolicy) -> StatePolicy:
        return jax.vmap(_trembled, in_axes=(1, None), out_axes=1)(log_policy, self.chance)


class _TremblingPolicy(NetworkWrapper):
    chance: Scalar
    distribution: Distribution | None = eqx.field(default=None, static=True)

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " action"]]:
        memory, logits = self.policy(memory, observation)
        trembled = functools.partial(_trembled, chance=self.chance)
        distribution = over_logits(self.distribution, len(logits))
        log_policy = distribution.parameters(logits.astype(float), None)
        return memory, map_choices(trembled, distribution, log_policy)


class _MaskedTremblingPolicy(_TremblingPolicy):
    """Trembles only to what the game allows, which takes a memory for the `Context`."""

    def initial_memory(self) -> tuple[Context, PyTree[Array]]:
        return Context(), self.policy.initial_memory()

    def __call__(
        self, memory: PyTree[Array], observation: Float[Array, " feature"]
    ) -> tuple[PyTree[Array], Float[Array, " action"]]:
        context, (own_memory, logits) = memory[0], self.policy(memory[1], observation)
        distribution = over_logits(self.distribution, len(logits))
        chosen, even = (
            jnp.exp(distribution.parameters(outputs, context.mask))
            for outputs in (logits.astype(float), jnp.zeros(len(logits)))
        )
        others = jnp.maximum(jnp.round(1 / even) - 1, 1)
        carried_out = (1 - self.chance) * chosen + self.chance * (1 - chosen) / others
        return (context, own_memory), logits_of(carried_out)  # which the mask then limits
