"""Stepping an agent's policy and critic with its rule's optimiser."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from pola_eqx.agents.agent import Agent, replace
from pola_eqx.agents.data import without_data
from pola_eqx.core.axes import tree_broadcast
from pola_eqx.core.definitions import is_of_library
from pola_eqx.core.loops import filter_scan
from pola_eqx.core.overrides import overridden, refuse_uncalled
from pola_eqx.core.settings import Scalar, Setting, as_scalar
from pola_eqx.errors import SettingError
from pola_eqx.estimators.base import Estimator
from pola_eqx.estimators.sampled import Sampled
from pola_eqx.learners.base import POLA_LOOPS, SAFE_OVERRIDES, Learner
from pola_eqx.learners.optax_names import (
    OptaxTransform,
    OptimizerSpec,
    as_optimizer_spec,
    optax_optimizer,
)
from pola_eqx.learners.optax_optimizer import Networks, OptaxOptimizer, require_follows_rate
from pola_eqx.learners.sharing import MEMBER_AXIS
from pola_eqx.learners.update import UpdateResult
from pola_eqx.networks.base import Network

BUILT_IN = "adam", "sgd"  # which work on one vector, and so compile to few kernels
LossAndMetrics = tuple[Scalar, dict[str, Scalar]]
MinibatchLoss = Callable[[Networks, Int[Array, " chosen"] | None], LossAndMetrics]
Minibatches = Int[Array, "step chosen"] | int
Weights = TypeVar("Weights")
INNER_RATE = Setting("Learning rate of the imagined co-players (eta).", 0)
OPTIMIZER = Setting("adam, sgd, or any of optax's, such as 'adamw(rate, weight_decay=0.01)'.")


class Optimizer(eqx.Module):
    """An optimiser at a learning rate for the policy, and another for the critic.

    A rule makes it inside each step, so that the rates are traced.

    Attributes:
        name: Anything that a rule's `optimizer` may be.
    """

    name: OptimizerSpec = eqx.field(static=True)
    policy_rate: Scalar
    critic_rate: Scalar

    def init(self, agent: Agent) -> PyTree[Array]:
        """Create the state before the first step of `agent`."""
        if self.name not in BUILT_IN:
            state = self._from_optax().init(agent)
            require_follows_rate(lambda x: Optimizer(self.name, x, x)._from_optax(), agent, state)
            return state
        weights = eqx.filter((agent.policy, agent.critic), eqx.is_inexact_array)
        vector, _ = _ravel(weights)
        return self._transform().init(vector)

    def step(
        self, agent: Agent, gradients: Networks, state: PyTree[Array]
    ) -> tuple[Agent, PyTree[Array]]:
        """Step down the policy's and critic's `gradients`, and return the new agent and state."""
        if self.name not in BUILT_IN:
            return self._from_optax().step(agent, gradients, state)
        vector, unflatten = _ravel(gradients)
        if agent.is_sharing:  # before Adam, which would give every seat's gradient the same size
            vector = jax.lax.pmean(vector, MEMBER_AXIS)
        direction, new_state = self._transform().update(vector, state)
        if isinstance(new_state, optax.ScaleByAdamState):
            # An overflowed moment would hold its weight still for good, without a word. The NaN
            # is made from it, so that a replay leads there.
            nu: Any = new_state.nu
            direction = jnp.where(jnp.isinf(nu), 0 * nu, direction)  # pyright: ignore[reportArgumentType]
        policy_direction, critic_direction = unflatten(direction)
        policy = sgd_step(agent.policy, policy_direction, self.policy_rate)
        critic = sgd_step(agent.critic, critic_direction, self.critic_rate)
        return replace(agent, policy=policy, critic=critic), new_state

    def _transform(self) -> optax.GradientTransformation:
        # Too small to change a step, `eps_root` keeps its derivative finite at a zero gradient.
        return optax.scale_by_adam(eps_root=1e-36) if self.name == "adam" else optax.identity()

    def _from_optax(self) -> OptaxOptimizer:
        rates = {"policy": self.policy_rate, "critic": self.critic_rate}
        transforms: Any = {part: optax_optimizer(self.name, rate) for part, rate in rates.items()}
        return OptaxOptimizer(optax.partition(transforms, {part: part for part in rates}))


def optimizer_of(rule: Any, *share_of_rate: Scalar | int) -> Optimizer | OptaxOptimizer:
    """Return the result of the rule's `make_optimizer`, adapted if that is one of optax's."""
    if not isinstance(made := rule.make_optimizer(*share_of_rate), OptaxTransform):
        return made
    # The share is applied here, and only here, as an override may or may not have used it.
    return OptaxOptimizer(rule.make_optimizer(), *share_of_rate)


class OptimizingLearner(Learner):
    """A rule that steps an agent's own policy and critic with an optimiser.

    Attributes:
        estimator: Supplies the play and the losses: `Sampled`, the default, or `Exact`.
    """

    _: KW_ONLY
    estimator: Estimator = eqx.field(default_factory=Sampled)
    outer_rate: Annotated[Scalar, Setting("Learning rate of one's policy (alpha).", 0)] = eqx.field(
        default=0.003, converter=as_scalar
    )
    critic_rate: Annotated[Scalar, Setting("Learning rate of critics (alpha_v).", 0)] = eqx.field(
        default=0.0005, converter=as_scalar
    )
    optimizer: Annotated[OptimizerSpec, OPTIMIZER] = eqx.field(
        default="adam", converter=as_optimizer_spec, static=True
    )

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Refuse an override that is meant for another rule, such as an `outer_loss` in PPO."""
        super().__init_subclass__(**keywords)
        if not is_of_library(cls.__module__):
            rule = next(base for base in cls.__mro__ if is_of_library(base.__module__))
            foreign = {*SAFE_OVERRIDES, *POLA_LOOPS, "exploring"} - set(dir(rule))
            advice = f"{rule.__name__} has no such method. If it is a helper, begin its name with _"
            refuse_uncalled(cls, foreign, advice)

    def make_optimizer(self, share_of_rate: Scalar | int = 1) -> Optimizer | OptaxTransform:
        """Create the optimiser of an agent's own policy and critic.

        Args:
            share_of_rate: A factor on the policy's learning rate.

        Returns:
            An `Optimizer`, or any object with its `init` and `step`. Or an optax optimiser, which
            steps `{"policy": ..., "critic": ...}`, each a dictionary of arrays by path. The
            library applies `share_of_rate` to that.
        """
        return Optimizer(self.optimizer, share_of_rate * self.outer_rate, self.critic_rate)

    def _supports_learn_from(self) -> bool:
        return self.estimator.treats_roles_alike and super()._supports_learn_from()


def whole_batch_estimator(rule: OptimizingLearner) -> Sampled:
    """Return the estimator of a rule that takes only its episodes, or refuse one that does more."""
    name, estimator = type(rule).__name__, rule.estimator
    if not isinstance(estimator, Sampled):
        raise SettingError("estimator.kind", f"{name} needs sampled episodes")
    if estimator.episodes_at_once is not None:
        raise SettingError("estimator.episodes_at_once", f"{name} learns from a whole batch")
    if hooks := overridden(estimator, Sampled, "policy_loss", "critic_loss", "part", "averaged"):
        raise SettingError(
            "estimator.kind",
            f"{name} takes only the play from its estimator, so the {hooks[0]} of "
            f"{type(estimator).__name__} would never run",
        )
    return estimator


def clipped_to_norm(gradient: Weights, limit: Scalar | None) -> tuple[Weights, Scalar]:
    """Scale a gradient down to the `limit`, if there is one. Return its norm before, too."""
    norm = global_norm(gradient)
    if limit is None:
        return gradient, norm
    scale = jnp.where(norm > limit, limit / norm, 1)
    return jax.tree.map(lambda grad: scale * grad, gradient), norm


def sgd_step(weights: Weights, direction: Weights, rate: Scalar) -> Weights:
    """Return `weights - rate * direction` for two trees, in the dtypes of the weights."""

    def step(grad: Array | None, weight: Any) -> Any:
        return weight if grad is None else (weight + -rate * grad).astype(weight.dtype)

    return jax.tree.map(step, direction, weights, is_leaf=lambda grad: grad is None)


def difference(weights: Weights, others: Weights) -> Weights:
    """Return `weights - others`, as a direction for `sgd_step`."""

    def subtract(weight: Array, other: Array) -> Array:
        # A fixed infinity, such as a mask's, must not be taken from itself.
        return jnp.where(weight == other, 0, weight - other)

    return jax.tree.map(subtract, *eqx.filter((weights, others), eqx.is_inexact_array))


def global_norm(tree: PyTree[Array]) -> Scalar:
    """Return the norm of all the arrays together. Optax's would compile a kernel for each."""
    vector, _ = _ravel(tree)
    return jnp.linalg.norm(vector).astype(float)


def run_epochs(
    loss: MinibatchLoss,
    step: Callable[[Agent, Network, Network | None], Agent],
    agent: Agent,
    minibatches: Minibatches,
    max_gradient_norm: Scalar | None = None,
) -> UpdateResult:
    """Take a gradient `step` on `loss((policy, critic), minibatch)` for each minibatch."""

    def on_minibatch(agent: Agent, chosen: Int[Array, " chosen"] | None) -> UpdateResult:
        networks = agent.policy, agent.critic
        (policy, critic), metrics = eqx.filter_grad(loss, has_aux=True)(networks, chosen)
        policy, norm = clipped_to_norm(policy, max_gradient_norm)
        return step(agent, policy, critic), {"gradient_norm": norm} | metrics

    if isinstance(minibatches, int):
        agent, metrics = filter_scan(on_minibatch, agent, length=minibatches)
    else:
        agent, metrics = filter_scan(on_minibatch, agent, minibatches)
    return agent, {name: values.mean() for name, values in metrics.items()}


def minibatch_indices(count: int, epochs: int, minibatches: int, key: PRNGKeyArray) -> Minibatches:
    """Return each step's shuffled indices, or with one minibatch only the number of steps."""
    if minibatches == 1:
        return epochs
    in_order = tree_broadcast(jnp.arange(count), epochs)
    shuffled = jax.random.permutation(key, in_order, axis=1, independent=True)
    return shuffled.reshape(epochs * minibatches, -1)


def _ravel(tree: PyTree[Array]) -> tuple[Float[Array, " weight"], Callable[..., PyTree[Array]]]:
    """Ravel the arrays into one vector, which compiles to a few kernels instead of a few for each.

    They are joined in the order of their names, so a saved vector survives reordered fields.
    Adam's moments need at least single precision.
    """
    leaves, structure = jax.tree.flatten_with_path(without_data(tree))
    named = {
        jax.tree_util.keystr(path): leaf.astype(jnp.promote_types(leaf.dtype, jnp.float32))
        for path, leaf in leaves
    }
    vector, unravel = ravel_pytree(named)
    return vector, lambda vector: jax.tree.unflatten(structure, map(unravel(vector).get, named))
