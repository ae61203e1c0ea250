"""The contribution game, which for two agents is the iterated prisoner's dilemma."""

from typing import Annotated, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Real

from pola_eqx.games.base import Game, Transition, logits_of, own_view_first
from pola_eqx.network import MOST_NUMBERED, Network, ObservationSpace
from pola_eqx.settings import Scalar, Setting, as_scalar

DEFECT, COOPERATE, START = range(3)
FACTOR_PER_AGENT = 0.665

# Every observation of two agents. More agents have too many for a listing to pay.
_D, _C, _S = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
_FULL = _D + _D, _D + _C, _C + _D, _C + _C, _S + _S
_OWN_AND_SHARE = (*_D, 0.0), (*_D, 1.0), (*_C, 0.0), (*_C, 1.0), (*_S, 0.0)

Observation = Literal["full", "own_and_share", "share"]


def _as_optional_scalar(value: Real[ArrayLike, ""] | None) -> Scalar | None:
    return None if value is None else as_scalar(value)


class ContributionGame(Game):
    """Each cooperator pays 1 into a pot, which is multiplied by `factor` and shared by all.

    Action 0 defects and 1 cooperates. The state is last round's actions.
    """

    factor: Annotated[
        Scalar | None,
        Setting("Multiplies the pot. A dilemma between 1 and agents; if unset, 0.665 x agents.", 0),
    ] = eqx.field(default=None, converter=_as_optional_scalar)
    observation: Annotated[
        Observation,
        Setting("All last actions; one's own and the others' share of cooperators; or the share."),
    ] = eqx.field(default="full", static=True)

    def __post_init__(self) -> None:
        # Always an array, so that setting it does not recompile.
        if self.factor is None:
            self.factor = as_scalar(FACTOR_PER_AGENT * self.agents)

    @property
    def observation_space(self) -> ObservationSpace:
        n = self.agents
        if self.observation == "share":
            return ObservationSpace(2, n + 2, (n, n + 1))
        if self.observation == "own_and_share":
            return ObservationSpace(
                4, 2 * n + 1, (0, n, 2 * n, n - 1), _OWN_AND_SHARE if n == 2 else None
            )
        if 2**n + 1 > MOST_NUMBERED:
            return ObservationSpace(3 * n, 2**n + 1)
        # Actions count in binary, one's own first, and the start comes last: DD, DC, CD, CC, start.
        strides = [stride for k in range(n) for stride in (0, 2 ** (n - 1 - k), 0)]
        strides[START] = 2**n
        return ObservationSpace(3 * n, 2**n + 1, tuple(strides), _FULL if n == 2 else None)

    @property
    def actions(self) -> int:
        return 2

    def reset(self, key: PRNGKeyArray) -> Int[Array, " {self.agents}"]:
        return jnp.full(self.agents, START, dtype=int)

    def observe(self, state: Int[Array, " {self.agents}"]) -> Float[Array, "{self.agents} feature"]:
        last = jax.nn.one_hot(state, 3, dtype=float)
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
        assert self.factor is not None
        paid = actions.astype(float)
        return Transition(actions, paid.mean() * self.factor - paid, metrics={"cooperation": paid})

    def scripted(self) -> dict[str, Network]:
        return {
            "always_defect": _Unconditional(DEFECT),
            "always_cooperate": _Unconditional(COOPERATE),
            "tit_for_tat": _TitForTat(self.observation, self.agents),
        }


class _Unconditional(Network):
    action: int = eqx.field(static=True)

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, "2"]]:
        return None, logits_of(jax.nn.one_hot(self.action, 2, dtype=float))


class _TitForTat(Network):
    """Cooperates at the start, and then with the share of the others who just did.

    The `share` observation counts the agent itself and hides its action. There it subtracts the
    probability with which it last cooperated, which for two agents is its action exactly.
    """

    observation: Observation = eqx.field(static=True)
    agents: int = eqx.field(static=True)

    def initial_memory(self) -> Scalar:
        return as_scalar(1)

    def __call__(
        self, memory: Scalar, observation: Float[Array, " feature"]
    ) -> tuple[Scalar, Float[Array, "2"]]:
        if self.observation == "full":
            start, share = observation[START], observation.reshape(-1, 3)[1:, COOPERATE].mean()
        elif self.observation == "own_and_share":
            start, share = observation[START], observation[-1]
        else:
            start, share = (
                observation[1],
                (observation[0] * self.agents - memory) / (self.agents - 1),
            )
        cooperate = jnp.where(start > 0, 1, jnp.clip(share, 0, 1))
        return cooperate, logits_of(jnp.stack([1 - cooperate, cooperate]))
