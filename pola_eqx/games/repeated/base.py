"""What all repeated matrix games share: the state is last round's actions."""

import abc
import functools
import itertools
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.overrides import claim, fallback, not_a_rule
from pola_eqx.core.settings import Setting
from pola_eqx.errors import SettingError
from pola_eqx.games.base import (
    OBSERVATION_RULES,
    Flag,
    Game,
    Transition,
    Unconditional,
    guard_listing,
    own_view_first,
)
from pola_eqx.games.chain import Chain, StatePolicy, precise_product
from pola_eqx.games.last_round import COOPERATE, DEFECT, START, LastRoundReader, Observation
from pola_eqx.games.players import _TitForTat
from pola_eqx.games.repeated.histories import play_history
from pola_eqx.games.shapes import has_plain_actions
from pola_eqx.games.symmetry import pays_seats_alike
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import MAX_NUMBERED, ObservationSpace

MAX_JOINT_ACTIONS = 2**10
UNCONDITIONAL: dict[str, Network] = {
    "always_defect": Unconditional(DEFECT, 2),
    "always_cooperate": Unconditional(COOPERATE, 2),
}

# Every observation of two agents with two actions. More have too many for a listing to pay.
_D, _C, _S = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
_LAST_ACTIONS = _D + _D, _D + _C, _C + _D, _C + _C, _S + _S
_OWN_AND_SHARE = (*_D, 0.0), (*_D, 1.0), (*_C, 0.0), (*_C, 1.0), (*_S, 0.0)


class RepeatedGame(Game):
    """A one-shot game, played again and again. Of two actions, 0 defects and 1 cooperates.

    A subclass defines `rewards`, and `actions` if there are more than two. The state is each
    seat's last action, and at the start the number `actions` in every seat.

    Attributes:
        observation: What a seat sees. "full" is every last action, its own first;
            "own_and_share" is its own, and the share of the others who cooperated; "share" is
            the share of all who cooperated.
    """

    observation: Annotated[
        Observation,
        Setting("All last actions; one's own and the others' share of cooperators; or the share."),
    ] = eqx.field(default="full", static=True, kw_only=True)

    def __check_init__(self) -> None:
        if self.observation != "full" and self.actions != 2:
            raise SettingError("observation", f"must be 'full' for {self.actions} actions")

    @abc.abstractmethod
    def rewards(self, actions: Int[Array, " agent"]) -> Float[Array, " agent"]:
        """The payoffs of one round. Sampled and exact values both use this method.

        Args:
            actions: Each seat's action, of shape `(agent,)`.

        Returns:
            Each seat's reward.
        """

    @property
    def actions(self) -> int:
        return 2

    @property
    @claim(survives=("actions",))
    def observation_space(self) -> ObservationSpace:
        n = self.agents
        if self.observation == "share":
            return ObservationSpace(size=2, count=n + 2, strides=(n, n + 1))
        if self.observation == "full":
            return guard_listing(self, last_actions_space(n, int(self.actions)))
        listing = _OWN_AND_SHARE if n == 2 else None
        return guard_listing(self, ObservationSpace(4, 2 * n + 1, (0, n, 2 * n, n - 1), listing))

    @property
    @claim(survives=("rewards",))
    def symmetric(self) -> Flag:
        """True if moving every action up a seat moves the rewards with them."""
        return self._pays_seats_alike()

    @fallback(survives=(*OBSERVATION_RULES, "step", "action_distribution"))
    def _pays_seats_alike(self) -> Flag:
        """Try every joint action, or else return False."""
        if not has_plain_actions(self) or int(self.actions) ** self.agents > MAX_JOINT_ACTIONS:
            return False
        return pays_seats_alike(self.rewards, joint_actions(self))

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

    @claim(survives=("actions",))
    def scripted(self) -> dict[str, Network]:
        if self.actions != 2:
            return {}
        return UNCONDITIONAL | {"tit_for_tat": _TitForTat(self.observation, self.agents)}

    @claim(survives=("actions",))
    def _open_loop_strategies(self) -> dict[str, Network]:
        return dict(UNCONDITIONAL) if self.actions == 2 else {}

    @property
    @claim(survives=("actions",))
    def _last_round_reader(self) -> LastRoundReader | None:
        return LastRoundReader(self.observation, self.agents) if self.actions == 2 else None

    @property
    @claim(survives=("actions", "rewards", "at_table"), otherwise=False)
    def _is_plain(self) -> bool:
        """True if `rewards` and `observation` say all that there is to the game."""
        return True

    @claim(survives=(*OBSERVATION_RULES, "step", "actions"))
    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        if self.actions != 2:
            return super().observe_history(history)
        return play_history(self, history)

    @claim(survives=("actions", "rewards", "observe"))
    def chain(self) -> Chain:
        return self._smallest_chain()

    @fallback(survives=("reset", "step", "at_table"))
    def _smallest_chain(self) -> Chain:
        if int(self.actions) ** self.agents > MAX_JOINT_ACTIONS:
            raise SettingError(
                "agents",
                f"exact values need a state for each of {self.actions}^{self.agents} joint "
                f"actions, and the limit is {MAX_JOINT_ACTIONS:,}. The contribution game has no "
                "such limit with game.observation=share, unless a subclass replaces its rules",
            )
        joint = jnp.asarray(joint_actions(self))
        return JointActions(
            self.observations_after(joint),
            jax.nn.one_hot(joint.T, self.actions, dtype=float, axis=1),
            jax.vmap(self.rewards, out_axes=1)(joint),
        )

    @not_a_rule
    def observations_after(
        self, actions: Int[Array, "joint agent"]
    ) -> Float[Array, "agent joint+1 feature"]:
        """Return each seat's observation after each joint action, and then at the start."""
        start = jnp.full((1, self.agents), self.actions, dtype=int)
        return jax.vmap(self.observe, out_axes=1)(jnp.concatenate([actions, start]))


def last_actions_space(agents: int, actions: int) -> ObservationSpace:
    """The space of every seat's last action, each one-hot over the actions and the start."""
    size, count = (actions + 1) * agents, actions**agents + 1
    if count > MAX_NUMBERED:
        return ObservationSpace(size, count)
    # Actions are digits, one's own first, and the start comes last: DD, DC, CD, CC, start.
    strides = []
    for role in range(agents):
        place_value = actions ** (agents - 1 - role)
        strides += [action * place_value for action in range(actions)]
        strides.append(count - 1 if role == 0 else 0)
    listing = _LAST_ACTIONS if agents == actions == 2 else None
    return ObservationSpace(size, count, strides, listing)


def joint_actions(game: Game) -> Int[np.ndarray, "joint agent"]:
    """Every combination of the seats' actions, with the last seat's changing fastest."""
    return np.array(list(itertools.product(range(game.actions), repeat=game.agents)))


class RepeatedChain(Chain):
    """The chain of a repeated game."""

    def metrics(self, log_policy: StatePolicy) -> dict[str, Float[Array, " state"]]:
        return {"cooperation": jnp.exp(log_policy[COOPERATE])} if len(log_policy) == 2 else {}


class JointActions(RepeatedChain):
    """A state for each joint action. The total is that action's log-probability."""

    chosen: Float[Array, "agent action joint"]
    payoffs: Float[Array, "agent joint"]

    def term(self, seat: Int[Array, ""], log_policy: StatePolicy) -> Float[Array, "state joint"]:
        # On a CPU, jax 0.10.2 miscompiles the second derivative of a sum of matrix products, and
        # a `.sum()` of these products if the policy is the same in every state.
        products = log_policy[:, :, None] * self.chosen[seat][:, None]
        return functools.reduce(jnp.add, products)

    def transitions(self, total: Float[Array, "state joint"]) -> Float[Array, "state state"]:
        return jnp.pad(jnp.exp(total), ((0, 0), (0, 1)))

    def rewards(
        self, seat: Int[Array, ""], log_policy: StatePolicy, total: Float[Array, "state joint"]
    ) -> Float[Array, " state"]:
        return precise_product(jnp.exp(total), self.payoffs[seat])
