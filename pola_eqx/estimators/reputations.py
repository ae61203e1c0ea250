"""The exact values of donations under public labels, at a cost that is linear in the agents.

Let s_i(y) be agent i's chance of giving to a partner with the label y, and g_i(y) its chance of
then being good. With random partners, that chance is linear in the others' last ones. So with the
discount d, and h the chance of starting good, its discounted share H_i of good rounds is

    k_i = d (g_i(G) - g_i(B)) / (N - 1)        a_i = (1 - d) h + d g_i(B)
    S   = Σ a/(1 + k) / (1 - Σ k/(1 + k))      H_i = (a_i + k_i S) / (1 + k_i)

and it earns b mean_{j≠i} s_j(H_i) - c s_i((S - H_i)/(N - 1)) a round, where s is linear.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pola_eqx.core.axes import Index
from pola_eqx.core.graphs import Everyone
from pola_eqx.core.overrides import overridden
from pola_eqx.core.settings import Scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import LogPolicy
from pola_eqx.estimators.exact_play import ExactPlay
from pola_eqx.estimators.play import Lineup, replay_lineup
from pola_eqx.games.base import RULES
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
    total: _Terms
    discount: Scalar

    def per_round(self, values: Float[Array, "*agent 1 2"]) -> Float[Array, "*agent"]:
        good = jax.lax.stop_gradient(self.metrics["good"].mean())
        return _between(values[..., 0, :], good)

    def returns(self) -> Float[Array, " agent"]:
        return self.rewards[:, 0, 0] / (1 - self.discount)

    def _value(self, role: Index, log_policy: LogPolicy, discount: Scalar) -> Scalar:
        own, old = (_terms(self.society, x, discount) for x in (log_policy, self.log_policy[role]))
        total = jax.tree.map(lambda total, new, old: total + (new - old), self.total, own, old)
        return _means(self.society, own, total)[0] / (1 - discount)


def expected_labels(society: Society, lineup: Lineup, discount: Scalar) -> ExpectedLabels:
    """What `lineup` comes to in `society`, over an endless horizon."""
    _require_linear(society)
    seen = jnp.broadcast_to(jnp.array([[[BAD], [GOOD]]], dtype=float), (society.agents, 1, 2, 1))
    log_policy = replay_lineup(lineup, seen)
    terms = jax.vmap(lambda own: _terms(society, own, discount))(log_policy)
    total = jax.tree.map(lambda each: each.sum(0), terms)
    means = eqx.filter_vmap(lambda own: _means(society, own, total))(terms)
    rewards, metrics = jax.tree.map(lambda x: jnp.tile(x[:, None, None], (1, 1, 2)), means)
    return ExpectedLabels(log_policy, rewards, seen, metrics, rewards, society, total, discount)


def _terms(society: Society, log_policy: LogPolicy, discount: Scalar) -> _Terms:
    gives = (1 - society.execution_error) * jnp.exp(log_policy[COOPERATE, 0])
    norm = with_errors(society.norm, society.assessment_error)
    # A hook's norm cannot be refused, so one that needs the donor's label fails the seed.
    norm = jnp.where((norm[BAD] == norm[GOOD]).all(), norm[GOOD], jnp.nan)
    good_after = _between(norm, gives)
    k = discount * (good_after[GOOD] - good_after[BAD]) / (society.agents - 1)
    a = (1 - discount) * society.first_good + discount * good_after[BAD]
    return _Terms(gives, a / (1 + k), k / (1 + k))


def _means(society: Society, own: _Terms, total: _Terms) -> tuple[Scalar, dict[str, Scalar]]:
    """One agent's reward per round, and its metrics."""
    donation = society.game
    assert isinstance(donation, Donation)
    others, all_good = society.agents - 1, total.base / (1 - total.slope)
    good = own.base + own.slope * all_good
    partner_good = (all_good - good) / others
    gives, gets = (
        _between(own.gives, partner_good),
        _between(total.gives - own.gives, good) / others,
    )
    metrics = {"cooperation": gives, "good": good, "partner_good": partner_good}
    metrics["gave_to_good"] = own.gives[GOOD] * partner_good
    return donation.benefit * gets - donation.cost * gives, metrics


def _between(ends: Float[Array, "*batch 2"], share: Float[Array, "..."]) -> Float[Array, "*batch"]:
    return ends[..., 0] + share * (ends[..., 1] - ends[..., 0])


def _require_linear(society: Society) -> None:
    game = society.game
    needs = {
        "the plain donation game": isinstance(game, Donation)
        and not overridden(game, Donation, "rewards", "at_table", *RULES),
        "the rules of Society itself": not overridden(society, Society, *RULES),
        "society.partners=random": society.partners == "random",
        "society.assessment=public": society.assessment == "public",
        "society.sees_own_label=false": not society.sees_own_label,
        "a norm that ignores the donor's label": not society._norm_reads_donor,
        "an even number of agents": society.agents % 2 == 0,
        "no graph": type(society.graph) is Everyone,
    }
    if missing := [need for need, is_met in needs.items() if not is_met]:
        problem = f"a society's exact values need {' and '.join(missing)}"
        raise SettingError("estimator.kind", f"{problem}: otherwise use 'sampled'")
