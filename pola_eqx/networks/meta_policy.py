"""The policy of M-FOS (Lu et al., 2022): a network that chooses a table for each stage."""

from collections.abc import Callable
from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pola_eqx.core.settings import Setting
from pola_eqx.distributions.gaussian import Gaussian
from pola_eqx.errors import SettingError
from pola_eqx.networks.base import Network, checked_call
from pola_eqx.networks.context import Context
from pola_eqx.networks.mlp import MLP
from pola_eqx.networks.spaces import ObservationSpace
from pola_eqx.networks.tabular import Tabular

# Each agent's chance of every action but the first, after each observation.
Chances = Float[Array, "agent chance"]
View = Float[Array, " view"]


class MetaPolicy(Network):
    """Plays a table. Between the stages of a trial, it looks at all policies and draws a new one.

    Its input then is its *view*: its own chances of each action after each observation, and then
    the mean of its co-players'. Outside a trial it keeps to the table that it has.

    Args:
        observation_space: The space of the table's inputs. The game must list its observations.
        outputs: The number of actions.
        key: Draws the first weights.

    Attributes:
        strategy: The table that it plays now.
        actor: Gives a `Gaussian` over the next table's logits, from a view.
        critic: Gives the value of a view.
    """

    strategy: Tabular
    actor: MLP
    critic: MLP

    def __init__(
        self,
        observation_space: ObservationSpace,
        outputs: int,
        *,
        hidden: Annotated[int, Setting("Units in the actor and in its critic.", minimum=1)] = 64,
        key: PRNGKeyArray,
    ) -> None:
        if observation_space.listing is None:
            raise SettingError(
                "kind",
                "a MetaPolicy needs a game whose observation space has a `listing`, "
                "such as a matrix game with two seats and two actions",
            )
        table_key, actor_key, critic_key = jax.random.split(key, 3)
        self.strategy = Tabular(
            observation_space, outputs, scale=1.0, pin_first_logit=True, key=table_key
        )
        views, logits = ObservationSpace(2 * self.strategy.table.size), self.strategy.table.size
        self.actor = MLP(views, 2 * logits, hidden=hidden, activation="tanh", key=actor_key)
        self.critic = MLP(views, 1, hidden=hidden, activation="tanh", key=critic_key)

    def __call__(
        self, memory: None, observation: Float[Array, " feature"]
    ) -> tuple[None, Float[Array, " output"]]:
        return self.strategy(memory, observation)

    @property
    def distribution(self) -> Gaussian:
        """The distribution of the next table's logits."""
        return Gaussian(self.strategy.table.size)

    def parameters(self, view: View) -> Float[Array, " parameter"]:
        """Look at the last stage's policies.

        Args:
            view: As described above.

        Returns:
            The parameters of `distribution` from which the next table is drawn.
        """
        return self.distribution.parameters(self.actor(None, view)[1], None)

    def playing(self, logits: Float[Array, "..."]) -> "MetaPolicy":
        """Change the table.

        Args:
            logits: Its new entries, row by row.

        Returns:
            A copy that plays them.
        """
        table = logits.reshape(self.strategy.table.shape)
        return eqx.tree_at(lambda policy: policy.strategy.table, self, table)


def meta_policies(policy: Network | None) -> list[MetaPolicy]:
    """Return those within `policy`, which in a mixed population holds every architecture."""
    return list(filter(_is_meta, jax.tree.leaves(policy, is_leaf=_is_meta)))


def map_meta(change: Callable[[MetaPolicy], MetaPolicy], policy: Network) -> Network:
    """Apply `change` to every `MetaPolicy` within `policy`."""
    return jax.tree.map(lambda x: change(x) if _is_meta(x) else x, policy, is_leaf=_is_meta)


def with_random_table(policy: Network, key: PRNGKeyArray) -> Network:
    """Draw the table with which a `MetaPolicy` begins a trial."""
    return map_meta(
        lambda meta: meta.playing(jax.random.normal(key, meta.strategy.table.shape)), policy
    )


def with_next_table(policy: Network, view: View, key: PRNGKeyArray) -> Network:
    """Draw the table of a `MetaPolicy` for the stage after one in which it had that view."""
    return map_meta(
        lambda meta: meta.playing(meta.distribution.sample(meta.parameters(view), key)), policy
    )


def chances_of(policy: Network, space: ObservationSpace) -> Float[Array, " chance"]:
    """Return one agent's row of `Chances`. A recurrent policy answers as in its first round."""

    def probabilities(observation: Float[Array, " feature"]) -> Float[Array, " later_action"]:
        _, logits = checked_call(policy, policy.initial_memory(), observation, Context())
        return jax.nn.softmax(logits.astype(float))[1:]

    return jax.vmap(probabilities)(space._listed()).ravel()


def views_of(chances: Chances) -> Float[Array, "agent view"]:
    """Return each agent's view."""
    of_co_players = (chances.sum(0, keepdims=True) - chances) / (len(chances) - 1)
    return jnp.concatenate([chances, of_co_players], axis=1)


def _is_meta(node: object) -> bool:
    return isinstance(node, MetaPolicy)
