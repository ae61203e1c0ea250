"""Repeated chicken for two seats, the game of pecking orders in pools."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pola_eqx.core.overrides import claim, not_a_rule, overridden
from pola_eqx.core.settings import as_count
from pola_eqx.errors import SettingError
from pola_eqx.games.base import (
    OBSERVATION_RULES,
    Flag,
    Game,
    Length,
    Transition,
    guard_listing,
    own_view_first,
    require_two_seats,
)
from pola_eqx.games.chain import Chain, StatePolicy
from pola_eqx.games.chicken_coop import EPISODES_PER_PAIR, HAWK, PAYOFFS, STRATEGIES
from pola_eqx.games.dominance import dominance, dominance_scores, draw_dominance
from pola_eqx.games.last_round import START, LastRoundReader
from pola_eqx.games.repeated.base import (
    MAX_JOINT_ACTIONS,
    JointActions,
    joint_actions,
    last_actions_space,
)
from pola_eqx.games.repeated.histories import play_history
from pola_eqx.games.scoring import Drawing, MatchResult, Scoring
from pola_eqx.games.symmetry import pays_seats_alike
from pola_eqx.networks.base import Network
from pola_eqx.networks.spaces import ObservationSpace

MAX_EXACT_ROUNDS = MAX_JOINT_ACTIONS // 4
EPISODES_FOR_WELFARE = 16  # for each pair; few, since it is a mean over many pairs


class ChickenState(eqx.Module):
    """The state of a game of `Chicken`.

    Attributes:
        last: Each seat's last action, or 2 at the start.
        played: The number of rounds so far.
    """

    last: Int[Array, " agent"]
    played: Int[Array, ""]


class Chicken(Game):
    """Two agents play chicken for a few rounds, and see both last actions, their own first.

    Hawk (action 0) against dove pays 5 and -2, two doves get 0, and two hawks -10 each. Under
    `Identified`, the game has the dominance scores and the figure of `ChickenCoop`.

    Attributes:
        rounds: The number of rounds after which an episode ends. Exact values end there too.
    """

    rounds: Length = eqx.field(default=5, converter=as_count, static=True, kw_only=True)

    def __check_init__(self) -> None:
        require_two_seats(self, "chicken")

    @property
    def observation_space(self) -> ObservationSpace:
        return guard_listing(self, last_actions_space(2, 2))

    @property
    def actions(self) -> int:
        return 2

    @property
    @claim(survives=("rewards",))
    def symmetric(self) -> Flag:
        is_built_in = not overridden(self, Chicken, "rewards")
        return is_built_in or pays_seats_alike(self.rewards, joint_actions(self))

    def reset(self, key: PRNGKeyArray) -> ChickenState:
        return _start()

    def observe(self, state: ChickenState) -> Float[Array, "2 feature"]:
        return own_view_first(jax.nn.one_hot(state.last, 3, dtype=float)).reshape(2, -1)

    def step(self, state: ChickenState, actions: Int[Array, "2"], key: PRNGKeyArray) -> Transition:
        return Transition(
            ChickenState(actions, state.played + 1),
            self.rewards(actions),
            done=state.played + 1 >= self.rounds,
            metrics={"hawk_rate": actions == HAWK},
        )

    def rewards(self, actions: Int[Array, "2"]) -> Float[Array, "2"]:
        """The payoffs of one round. Sampled and exact values both use this method.

        Args:
            actions: Each seat's action.

        Returns:
            Each seat's reward.
        """
        return jnp.array(PAYOFFS)[actions, actions[::-1]]

    @claim(survives=("observe",))
    def scripted(self) -> dict[str, Network]:
        return dict(STRATEGIES)

    @property
    def _last_round_reader(self) -> LastRoundReader | None:
        return LastRoundReader("full", 2)

    @claim(survives=(*OBSERVATION_RULES, "step"))
    def observe_history(self, history: str) -> Float[Array, "round feature"]:
        """In a history, D is hawk and C is dove."""
        return play_history(self, history)

    @claim(survives=("rewards", "observe"))
    def chain(self) -> Chain:
        if self.rounds > MAX_EXACT_ROUNDS:
            raise SettingError(
                "rounds", f"exact values allow {MAX_EXACT_ROUNDS} at most, got {self.rounds}"
            )
        joint = jnp.asarray(joint_actions(self))
        last = jnp.concatenate([jnp.tile(joint, (self.rounds - 1, 1)), _start().last[None]])
        played = jnp.append(jnp.repeat(jnp.arange(1, self.rounds), len(joint)), 0)
        observe = jax.vmap(lambda *state: self.observe(ChickenState(*state)), out_axes=1)
        return _CountedRounds(
            observe(last, played),
            jax.nn.one_hot(joint.T, 2, dtype=float, axis=1),
            jax.vmap(self.rewards, out_axes=1)(joint),
            played,
        )

    def scores(self, scoring: Scoring) -> dict[str, Float[Array, " agent"]]:
        """Under `Identified`: `dominates`, `settled`, `in_cycle`, `transitivity` and `welfare`."""
        if not _can_have_hierarchy(scoring):
            return {}
        rewards = _in_every_pair(scoring, EPISODES_FOR_WELFARE, lambda each: each.rewards)
        welfare = (rewards + rewards.T).sum(1) / (2 * (scoring.agents - 1))
        return dominance_scores(dominance(self.hawk_rates(scoring))) | {"welfare": welfare}

    def figures(self) -> dict[str, Drawing]:
        """`dominance.png`: who dominates whom. Without `Identified` there is none."""

        def draw(figure: Any, scorings: dict[int, Scoring]) -> None:
            if all(map(_can_have_hierarchy, scorings.values())):
                draw_dominance(self.hawk_rates, figure, scorings)

        return {"dominance.png": draw}

    @not_a_rule
    def hawk_rates(self, scoring: Scoring) -> Float[Array, "agent agent"]:
        """How often the row's agent plays hawk against the column's. Every pair plays.

        Args:
            scoring: The population.

        Returns:
            The rates, with zeros on the diagonal.
        """
        return _in_every_pair(scoring, EPISODES_PER_PAIR, lambda each: each.metrics["hawk_rate"])


def _can_have_hierarchy(scoring: Scoring) -> bool:
    return scoring.identified and not scoring.has_listed_seats  # listed seats keep pairs apart


def _in_every_pair(
    scoring: Scoring, episodes: int, measure: Callable[[MatchResult], Float[Array, "2"]]
) -> Float[Array, "agent agent"]:
    """The `measure` of the row's agent against the column's, from both orders of seats."""
    if scoring.has_listed_seats:
        raise SettingError(
            "group", "a hierarchy needs every pair to play, which listed seats forbid"
        )
    n = scoring.agents
    first, second = np.triu_indices(n, 1)

    def in_both_orders(pair: Int[Array, "2"]) -> Float[Array, "2"]:
        one_way, other_way = jax.lax.map(
            lambda table: measure(scoring.play(table, episodes // 2)), jnp.stack([pair, pair[::-1]])
        )
        return (one_way + other_way[::-1]) / 2

    values = jax.lax.map(in_both_orders, jnp.asarray(np.column_stack([first, second])))
    above_diagonal = jnp.zeros((n, n)).at[first, second].set(values[:, 0])
    return above_diagonal.at[second, first].set(values[:, 1])


def _start() -> ChickenState:
    return ChickenState(jnp.full(2, START, dtype=int), jnp.zeros((), dtype=int))


class _CountedRounds(JointActions):
    """A state for each joint action after each round but the last, in order, and the start."""

    played: Int[Array, " state"]

    def transitions(self, total: Float[Array, "state joint"]) -> Float[Array, "state state"]:
        follows = self.played[:, None] + 1 == self.played[None, :]
        joint_of_state = jnp.arange(len(total)) % total.shape[1]
        return jnp.where(follows, jnp.exp(total)[:, joint_of_state], 0)

    def metrics(self, log_policy: StatePolicy) -> dict[str, Float[Array, " state"]]:
        return {"hawk_rate": jnp.exp(log_policy[HAWK])}
