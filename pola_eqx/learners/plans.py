"""`plan` and `follow`: a gradient rule's update as data, for subclasses that override them.

The rules themselves do not go through here.
"""

from typing import Any

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched
from pola_eqx.core.overrides import overridden
from pola_eqx.core.settings import Scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import LogPolicy
from pola_eqx.estimators.play import Play
from pola_eqx.games.base import Game
from pola_eqx.learners.gradient import GradientLearner
from pola_eqx.learners.lola import LOLA
from pola_eqx.learners.look_ahead import LookAhead
from pola_eqx.learners.losses import Experience, LossAux
from pola_eqx.learners.naive import Naive
from pola_eqx.learners.optimizer import Optimizer
from pola_eqx.learners.pola import POLA
from pola_eqx.learners.sos import SOS
from pola_eqx.learners.table import Table, same_table
from pola_eqx.learners.taylor import taylor_terms
from pola_eqx.networks.base import Network

_LOSS_HOOKS = ("inner_loss", "outer_loss", "objective", "inner_loop", "outer_loop")


class Unrolled(eqx.Module):
    """The co-players take `steps` steps, penalised by `beta`. Critics learn at `critic_rate`."""

    rate: Scalar
    steps: int = eqx.field(static=True)
    beta: Scalar | None = None
    critic_rate: Scalar | None = None


class Taylor(eqx.Module):
    """One step to first order. Its gradient is ξ - rate (look_ahead h + shaping χ)."""

    rate: Scalar
    steps: int = eqx.field(default=1, static=True, init=False)
    look_ahead: Scalar | int = 1
    shaping: Scalar | int = 1


class Plan(eqx.Module):
    """What an update consists of. The default is one plain step."""

    anticipation: Unrolled | Taylor | None = None
    steps: int = eqx.field(default=1, static=True)
    beta: Scalar | None = None
    rate_decay: Scalar | float = 0.0
    tolerance: Scalar | None = None


def plan_of(rule: GradientLearner, shaping: Scalar | int = 1) -> Plan:
    """The plan that makes the same update as `rule`. `shaping` is SOS's share."""
    if isinstance(rule, POLA):
        critic_rate = rule.critic_rate if rule.inner_critic_learns else None
        unrolled = Unrolled(rule.inner_rate, rule.inner_steps, rule.inner_beta, critic_rate)
        return Plan(
            unrolled if rule.inner_steps else None,
            rule.outer_steps,
            rule.outer_beta,
            rule.outer_rate_decay,
            rule.outer_tolerance,
        )
    if isinstance(rule, LOLA) and rule.form == "unrolled":
        return Plan(Unrolled(rule.inner_rate, rule.unrolled_steps))
    if isinstance(rule, LOLA):
        return Plan(Taylor(rule.inner_rate, look_ahead=1 if rule.form == "taylor" else 0))
    if isinstance(rule, LookAhead):
        return Plan(Taylor(rule.inner_rate, shaping=0))
    if isinstance(rule, SOS):
        return Plan(Taylor(rule.inner_rate, shaping=shaping))
    return Plan()


def follow_plan(
    rule: GradientLearner, plan: Plan, agent: Agent, table: Table, key: PRNGKeyArray
) -> tuple[Agent, dict[str, Scalar]]:
    """One update by `plan`, with the estimator and the optimiser of `rule`."""
    built_in = next((c for c in (POLA, LOLA, LookAhead, SOS) if isinstance(rule, c)), Naive)
    if hooks := overridden(rule, built_in, *_LOSS_HOOKS):
        problem = f"{type(rule).__name__} has its own {hooks[0]}, which following a plan would skip"
        raise SettingError("learner", problem)
    if isinstance(rule, LOLA) and rule.shaping_share is not None:
        raise SettingError("learner.shaping_share", "a plan has no place for it")
    inner: dict[str, Any] = {"inner_steps": 0}
    if (ahead := plan.anticipation) is not None:
        inner = {"inner_steps": ahead.steps, "inner_rate": ahead.rate}
    if isinstance(ahead, Unrolled):
        inner["inner_beta"] = 0 if ahead.beta is None else ahead.beta
        inner["inner_critic_learns"] = ahead.critic_rate is not None
        inner["critic_rate"] = 0 if ahead.critic_rate is None else ahead.critic_rate
    planned = _Planned(
        rule=rule,
        taylor=ahead if isinstance(ahead, Taylor) else None,
        estimator=rule.estimator,
        keep_optimizer_state=rule.keep_optimizer_state,
        outer_steps=plan.steps,
        outer_beta=0 if plan.beta is None else plan.beta,
        outer_rate_decay=plan.rate_decay,
        outer_tolerance=plan.tolerance,
        **inner,
    )
    return planned.outer_loop(agent, same_table(table), key)


class _Planned(POLA):
    """POLA's loops, which can make any plan's update, around the hooks of `rule`."""

    rule: GradientLearner = eqx.field(kw_only=True)
    taylor: Taylor | None = eqx.field(kw_only=True)

    def initial_state(self, game: Game, agent: Agent, key: PRNGKeyArray) -> PyTree:
        return self.rule.initial_state(game, agent, key)

    def make_optimizer(self, share_of_rate: Scalar | int = 1) -> Optimizer:
        return self.rule.make_optimizer(share_of_rate)

    def policy_loss(self, experience: Experience) -> Scalar:
        return self.rule.policy_loss(experience)

    def divergence(self, play: Play, old: LogPolicy, new: LogPolicy) -> Scalar:
        return self.rule.divergence(play, old, new)

    def objective(
        self, agent: Agent, anchor: Network, table: Table, keys: Batched[Array, " batch"]
    ) -> tuple[Scalar, LossAux]:
        if (taylor := self.taylor) is None:
            return super().objective(agent, anchor, table, keys)
        terms, aux = taylor_terms(
            self.policy_loss, self.outer_loss, self.estimator, agent, table, keys, anchor
        )
        correction = taylor.look_ahead * terms.look_ahead + taylor.shaping * terms.shaping
        return terms.naive - taylor.rate * correction, aux
