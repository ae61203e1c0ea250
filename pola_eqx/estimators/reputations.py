"""The exact values of donations under public labels, at a cost that is linear in the agents.

Let s_i(y) be agent i's chance of giving to a partner with the label y, and g_i(y) its chance of
then being good. With random partners, that chance is linear in the others' last ones. So with the
discount d, and h the chance of starting good, its discounted share H_i of good rounds is

    k_i = d (g_i(G) - g_i(B)) / (N - 1)        a_i = (1 - d) h + d g_i(B)
    S   = Σ a/(1 + k) / (1 - Σ k/(1 + k))      H_i = (a_i + k_i S) / (1 + k_i)

and it earns b mean_{j≠i} s_j(H_i) - c s_i((S - H_i)/(N - 1)) a round, where s is linear.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx.core.axes import Index, replace_unchecked
from pola_eqx.core.overrides import replaced_rules
from pola_eqx.core.settings import Scalar
from pola_eqx.errors import AxisError, SettingError
from pola_eqx.estimators.base import ExactPlay, LogPolicy
from pola_eqx.estimators.play import Lineup, replay_lineup
from pola_eqx.games.last_round import COOPERATE
from pola_eqx.games.repeated.donation import Donation
from pola_eqx.games.society.game import Society
from pola_eqx.games.society.norms import with_errors

BAD, GOOD = range(2)


class _Terms(NamedTuple):
    """One agent's s, a/(1 + k) and k/(1 + k), or their sums over all the agents."""

    gives: Float[Array, "*agent 2"]
    base: Float[Array, "*agent"]
    slope: Float[Array, "*agent"]


class ExpectedLabels(ExactPlay):
    """One round with a bad partner and one with a good: the labels take the place of episodes.

    Rewards and metrics are each agent's discounted means already, and so the same in both.
    """

    society: Society
    donation: Donation
    role: Index | None = None  # of values without an agent axis, if not 0

    def per_round(self, values: Float[Array, "*agent 1 2"]) -> Float[Array, "*agent"]:
        good = jax.lax.stop_gradient(self.metrics["partner_good"][:, 0, 0])
        if values.shape[:-2] not in ((), good.shape):
            raise AxisError(
                f"per_round: expected the values of one agent or of all {len(good)}, got the shape "
                f"{values.shape}"
            )
        role = 0 if self.role is None else self.role
        return _lerp(values[..., 0, :], good[role] if values.ndim == 2 else good)

    def for_role(self, role: Index) -> "ExpectedLabels":
        return replace_unchecked(self, role=role)

    def returns(self) -> Float[Array, " agent"]:
        return self.rewards[:, 0, 0] / (1 - self.discount)

    def _value(self, role: Index, log_policy: LogPolicy) -> Scalar:
        discount = self.discount
        terms = jax.vmap(lambda each: _terms(self.society, each, discount))(self.log_policy)
        own = _terms(self.society, log_policy, discount)
        total = jax.tree.map(lambda each, new: each.sum(0) + (new - each[role]), terms, own)
        return _reward_and_metrics(self.society, self.donation, own, total)[0] / (1 - discount)


def expected_labels(society: Society, lineup: Lineup, discount: Scalar) -> ExpectedLabels:
    """Solve for the exact play of `lineup` in `society`, over an endless horizon."""
    donation = _linear_donation(society)
    seen = jnp.broadcast_to(jnp.array([[[BAD], [GOOD]]], dtype=float), (society.agents, 1, 2, 1))
    log_policy = replay_lineup(lineup, seen)
    terms = jax.vmap(lambda own: _terms(society, own, discount))(log_policy)
    total = jax.tree.map(lambda each: each.sum(0), terms)
    means = jax.vmap(lambda own: _reward_and_metrics(society, donation, own, total))(terms)
    rewards, metrics = jax.tree.map(lambda x: jnp.tile(x[:, None, None], (1, 1, 2)), means)
    solved_for = rewards, log_policy
    return ExpectedLabels(
        log_policy, rewards, seen, metrics, solved_for, discount, society, donation
    )


def _terms(society: Society, log_policy: LogPolicy, discount: Scalar) -> _Terms:
    gives = (1 - society.execution_error) * jnp.exp(log_policy[COOPERATE, 0])
    norm = with_errors(society.norm, society.assessment_error)
    # A hook's norm cannot be refused, so one that needs the donor's label fails the seed.
    norm = jnp.where((norm[BAD] == norm[GOOD]).all(), norm[GOOD], jnp.nan)
    good_after = _lerp(norm, gives)
    k = discount * (good_after[GOOD] - good_after[BAD]) / (society.agents - 1)
    a = (1 - discount) * society.first_good + discount * good_after[BAD]
    return _Terms(gives, a / (1 + k), k / (1 + k))


def _reward_and_metrics(
    society: Society, donation: Donation, own: _Terms, total: _Terms
) -> tuple[Scalar, dict[str, Scalar]]:
    others, all_good = society.agents - 1, total.base / (1 - total.slope)
    good = own.base + own.slope * all_good
    partner_good = (all_good - good) / others
    gives = _lerp(own.gives, partner_good)
    gets = _lerp(total.gives - own.gives, good) / others
    metrics = {"cooperation": gives, "good": good, "partner_good": partner_good}
    metrics["gave_to_good"] = own.gives[GOOD] * partner_good
    return donation.benefit * gets - donation.cost * gives, metrics


def _lerp(ends: Float[Array, "*batch 2"], share: Float[Array, "..."]) -> Float[Array, "*batch"]:
    return ends[..., 0] + share * (ends[..., 1] - ends[..., 0])


def _linear_donation(society: Society) -> Donation:
    """Return the society's game, or raise if the formulas above do not hold for it."""
    game = society.game
    needs = {
        "the plain donation game": isinstance(game, Donation)
        and not replaced_rules(game, Donation),
        "the rules of Society itself": not replaced_rules(society, Society, ["at_table"]),
        "society.partners=random": society.partners == "random",
        "society.assessment=public": society.assessment == "public",
        "society.sees_own_label=false": not society.sees_own_label,
        "a norm that ignores the donor's label": not society._norm_reads_donor,
        "an even number of agents": society.agents % 2 == 0,
        "no graph": society.graph._is_complete and society.graph._draws_evenly,
    }
    missing = [need for need, is_met in needs.items() if not is_met]
    if isinstance(game, Donation) and not missing:
        return game
    problem = f"a society's exact values need {' and '.join(missing)}"
    raise SettingError("estimator.kind", f"{problem}: otherwise use 'sampled'")
