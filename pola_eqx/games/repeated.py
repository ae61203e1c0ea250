"""What all repeated matrix games share: the state is last round's actions."""

import abc
import itertools
from typing import Annotated, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.games.base import Game, Transition, Unconditional, logits_of, own_view_first
from pola_eqx.games.chain import Chain, StatePolicy
from pola_eqx.network import MAX_NUMBERED, Network, ObservationSpace
from pola_eqx.settings import Scalar, Setting, SettingError, as_scalar

DEFECT, COOPERATE, START = range(3)
MAX_JOINT_ACTIONS = 2**10

# Every observation of two agents with two actions. More have too many for a listing to pay.
_D, _C, _S = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
_FULL = _D + _D, _D + _C, _C + _D, _C + _C, _S + _S
_OWN_AND_SHARE = (*_D, 0.0), (*_D, 1.0), (*_C, 0.0), (*_C, 1.0), (*_S, 0.0)

Observation = Literal["full", "own_and_share", "share"]


class RepeatedGame(Game):
    """A one-shot game, played again and again. Of two actions, 0 defects and 1 cooperates."""

    observation: Annotated[
        Observation,
        Setting("All last actions; one's own and the others' share of cooperators; or the share."),
    ] = eqx.field(default="full", static=True, kw_only=True)

    def __check_init__(self) -> None:
        if self.observation != "full" and self.actions != 2:
            raise SettingError("observation", f"must be 'full' for {self.actions} actions")

    @abc.abstractmethod
    def rewards(self, actions: Int[Array, " agent"]) -> Float[Array, " agent"]:
        """The payoffs of one round."""

    @property
    def observation_space(self) -> ObservationSpace:
        n, actions = self.agents, self.actions
        if self.observation == "share":
            return ObservationSpace(2, n + 2, (n, n + 1))
        if self.observation == "own_and_share":
            return ObservationSpace(
                4, 2 * n + 1, (0, n, 2 * n, n - 1), _OWN_AND_SHARE if n == 2 else None
            )
        size, count = (actions + 1) * n, actions**n + 1
        if count > MAX_NUMBERED:
            return ObservationSpace(size, count)
        # Actions are digits, one's own first, and the start comes last: DD, DC, CD, CC, start.
        strides = [a * actions ** (n - 1 - k) for k in range(n) for a in (*range(actions), 0)]
        strides[actions] = count - 1
        return ObservationSpace(size, count, tuple(strides), _FULL if count == 5 else None)

    def reset(self, key: PRNGKeyArray) -> Int[Array, " {self.agents}"]:
        return jnp.full(self.agents, self.actions, dtype=int)

    def observe(self, state: Int[Array, " {self.agents}"]) -> Float[Array, "{self.agents} feature"]:
        last = jax.nn.one_hot(state, self.actions + 1, dtype=float)
        if self.observation == "full":
            return own_view_first(last).reshape(self.agents, -1)
        cooperators = last[:, COOPERATE].sum()
        if self.observation == "share":
            share = jnp.full(self.agents, cooperators / self.agents)
            return jnp.column_stack([share, last[:, START]])
        return jnp.column_stack([last, (cooperators - last[:, COOPERATE]) / (self.agents - 1)])

    def step(
        self,
        state: Int[Array, " {self.agents}"],
        actions: Int[Array, " {self.agents}"],
        key: PRNGKeyArray,
    ) -> Transition:
        metrics = {"cooperation": actions.astype(float)} if self.actions == 2 else {}
        return Transition(actions, self.rewards(actions), metrics=metrics)

    def scripted(self) -> dict[str, Network]:
        if self.actions != 2:
            return {}
        return {
            "always_defect": Unconditional(DEFECT, 2),
            "always_cooperate": Unconditional(COOPERATE, 2),
            "tit_for_tat": _TitForTat(self.observation, self.agents),
        }

    def chain(self) -> Chain:
        if self.actions**self.agents > MAX_JOINT_ACTIONS:
            raise SettingError(
                "agents",
                f"exact values need a state for each of {self.actions}^{self.agents} joint "
                f"actions, and the limit is {MAX_JOINT_ACTIONS:,}. The contribution game has no "
                "such limit with game.observation=share",
            )
        joint = np.array(list(itertools.product(range(self.actions), repeat=self.agents)))
        return _JointActions(
            self.observations_after(jnp.asarray(joint)),
            jax.nn.one_hot(joint.T, self.actions, dtype=float, axis=1),
            jax.vmap(self.rewards, out_axes=1)(jnp.asarray(joint)),
        )

    def observations_after(
        self, actions: Int[Array, "joint agent"]
    ) -> Float[Array, "agent joint+1 feature"]:
        """What each seat sees after each of these joint actions, and then at the start."""
        start = jnp.full((1, self.agents), self.actions, dtype=int)
        return jax.vmap(self.observe, out_axes=1)(jnp.concatenate([actions, start]))


class RepeatedChain(Chain):
    """The chain of a repeated game."""

    def metrics(self, log_policy: StatePolicy) -> dict[str, Float[Array, " state"]]:
        return {"cooperation": jnp.exp(log_policy[COOPERATE])} if len(log_policy) == 2 else {}


class _JointActions(RepeatedChain):
    """A state for each joint action. The total is that action's log-probability."""

    chosen: Float[Array, "agent action joint"]
    payoffs: Float[Array, "agent joint"]

    def term(self, seat: Int[Array, ""], log_policy: StatePolicy) -> Float[Array, "state joint"]:
        # Not a matrix product: on a CPU, jax 0.10.2 miscompiles the second derivative of their sum.
        return (log_policy[:, :, None] * self.chosen[seat][:, None]).sum(0)

    def transitions(self, total: Float[Array, "state joint"]) -> Float[Array, "state state"]:
        return jnp.pad(jnp.exp(total), ((0, 0), (0, 1)))

    def rewards(
        self, seat: Int[Array, ""], log_policy: StatePolicy, total: Float[Array, "state joint"]
    ) -> Float[Array, " state"]:
        return jnp.matmul(jnp.exp(total), self.payoffs[seat], precision="highest")


class _TitForTat(Network):
    """Cooperates at the start, and then with the share of the others who just did.

    The `share` observation counts the agent itself and hides its action. There it subtracts the
    probability with which it last cooperated, which for two agents is its action exactly.
    """

    observation: Observation = eqx.field(static=True)
    agents: int = eqx.field(static=True)

    def initial_memory(self) -> Scalar | None:
        return as_scalar(1) if self.observation == "share" else None

    def __call__(
        self, memory: Scalar | None, observation: Float[Array, " feature"]
    ) -> tuple[Scalar | None, Float[Array, "2"]]:
        if memory is not None:
            start, cooperators = observation[1], observation[0] * self.agents
            share = (cooperators - memory) / (self.agents - 1)
        elif self.observation == "full":
            start, share = observation[START], observation.reshape(-1, 3)[1:, COOPERATE].mean()
        else:
            start, share = observation[START], observation[-1]
        cooperate = jnp.where(start > 0, 1, jnp.clip(share, 0, 1))
        logits = logits_of(jnp.stack([1 - cooperate, cooperate]))
        return None if memory is None else cooperate, logits
