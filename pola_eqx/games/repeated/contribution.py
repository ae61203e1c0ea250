"""The contribution game, which for two agents is the iterated prisoner's dilemma."""

from typing import Annotated

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int

from pola_eqx.core.overrides import voided_by
from pola_eqx.core.settings import Scalar, Setting, as_optional_scalar, as_scalar, check_settings
from pola_eqx.errors import SettingError
from pola_eqx.games.base import Flag
from pola_eqx.games.chain import Chain, StatePolicy
from pola_eqx.games.last_round import COOPERATE, DEFECT
from pola_eqx.games.repeated.base import RepeatedChain, RepeatedGame
from pola_eqx.games.repeated.histories import cooperation_after
from pola_eqx.games.scoring import Scoring
from pola_eqx.games.shapes import has_plain_actions

FACTOR_PER_AGENT = 0.665
# The paper's test for tit-for-tat: how near to full cooperation, and how forgiving at most.
MIN_SHARE_OF_COOPERATION = 0.8
MAX_FORGIVENESS = 0.65
EPISODES_WITH_A_COPY = 128


class ContributionGame(RepeatedGame):
    """Each cooperator pays 1 into a pot, which is multiplied by `factor` and shared by all.

    With two agents and the default factor it is the POLA paper's prisoner's dilemma.

    Attributes:
        factor: Multiplies the pot. The game is a dilemma if it is between 1 and `agents`. The
            default is 0.665 times `agents`.
        benefit_cost: Sets the factor in another way: by b/c, the ratio of what a contribution
            gives all the others to what it costs oneself. Hold it fixed to compare group sizes.
    """

    factor: Annotated[
        Scalar | None,
        Setting("Multiplies the pot. A dilemma between 1 and agents; if unset, 0.665 x agents.", 0),
    ] = eqx.field(default=None, converter=as_optional_scalar)
    benefit_cost: Annotated[
        Scalar | None, Setting("In place of factor: the others' gain over one's own cost (b/c).", 0)
    ] = eqx.field(default=None, converter=as_optional_scalar, kw_only=True)

    def __post_init__(self) -> None:
        if (ratio := self.benefit_cost) is not None:
            if self.factor is not None:
                raise SettingError("benefit_cost", "would be ignored: factor is set")
            check_settings(ContributionGame, {"benefit_cost": ratio})
            # Only the factor is kept, so that the two cannot come to disagree.
            self.factor = as_scalar(self.agents * ratio / (self.agents - 1 + ratio))
            self.benefit_cost = None
        # Always an array, so that setting it does not recompile.
        if self.factor is None:
            self.factor = as_scalar(FACTOR_PER_AGENT * self.agents)

    def rewards(self, actions: Int[Array, " agent"]) -> Float[Array, " agent"]:
        assert self.factor is not None
        paid = actions.astype(float)
        return paid.mean() * self.factor - paid

    def _pays_seats_alike(self) -> Flag:
        return True

    def scores(self, scoring: Scoring) -> dict[str, Float[Array, " agent"]]:
        """With two seats, `found_tft`: the paper's test for having found tit-for-tat.

        It asks for nearly the reward of full cooperation, and for a defection to be mostly
        answered in kind. A fixed pair passes or fails together. In a pool each agent is judged
        alone, and must earn as much with a copy of itself, which a defector among the kind cannot.
        """
        if self.agents != 2 or not has_plain_actions(self) or voided_by(self, "observe_history"):
            return {}
        if not self._open_loop_strategies():  # so action 1 is not known to cooperate
            return {}
        if scoring.agents > 2 and scoring.has_listed_seats:  # so no agent meets a copy
            return {}
        unanimous = jnp.array([[DEFECT, DEFECT], [COOPERATE, COOPERATE]])
        key = jax.random.key(0)
        paid = jax.vmap(lambda joint: self.step(self.reset(key), joint, key).rewards)(unanimous)
        all_defect, all_cooperate = paid.mean(1)
        enough = all_defect + MIN_SHARE_OF_COOPERATION * (all_cooperate - all_defect)
        forgiveness = eqx.filter_vmap(
            lambda policy: cooperation_after(self, policy, ("DD", "CD")), axis_size=scoring.agents
        )(scoring.policies)
        retaliates = (forgiveness < MAX_FORGIVENESS).all(axis=1)
        if scoring.agents > 2:
            with_a_copy = jax.lax.map(
                lambda agent: scoring.play(jnp.full(2, agent), EPISODES_WITH_A_COPY).rewards.mean(),
                jnp.arange(scoring.agents),
            )
            found = (scoring.self_play > enough) & (with_a_copy > enough) & retaliates
            return {"found_tft": found.astype(float)}
        found = (scoring.self_play.mean() > enough) & retaliates.all()
        return {"found_tft": jnp.full(2, found, dtype=float)}

    def _smallest_chain(self) -> Chain:
        if self.observation != "share":
            return super()._smallest_chain()
        assert self.factor is not None
        with_each_count = jnp.tri(self.agents + 1, self.agents, -1, dtype=int)
        return _Cooperators(self.observations_after(with_each_count), self.factor)


_Total = tuple[Complex[Array, "state frequency"], Float[Array, " state"]]


class _Cooperators(RepeatedChain):
    """A state for each number of cooperators, which is all that the policies can see.

    The number has a Poisson binomial distribution. The total is the logarithm of its Fourier
    transform, and its mean.
    """

    factor: Scalar

    def term(self, seat: Int[Array, ""], log_policy: StatePolicy) -> _Total:
        policy, roots = jnp.exp(log_policy), jnp.exp(-1j * self._angles)
        transform = policy[DEFECT, :, None] + jnp.outer(policy[COOPERATE], roots)
        return jnp.log(transform), policy[COOPERATE]

    def transitions(self, total: _Total) -> Float[Array, "state state"]:
        # Not `jnp.fft`, whose CPU kernel fails on the layouts that these derivatives give it.
        log_transform, _ = total
        counts = jnp.arange(len(self.observations) + 1, dtype=float)
        inverse = jnp.exp(1j * jnp.outer(self._angles, counts)) / len(self._angles)
        chances = jnp.matmul(jnp.exp(log_transform), inverse, precision="highest").real
        return jnp.pad(chances, ((0, 0), (0, 1)))

    def rewards(
        self, seat: Int[Array, ""], log_policy: StatePolicy, total: _Total
    ) -> Float[Array, " state"]:
        _, cooperators = total
        return cooperators * self.factor / len(self.observations) - jnp.exp(log_policy[COOPERATE])

    @property
    def _angles(self) -> Float[Array, " frequency"]:
        # With an odd number of frequencies, no agent's factor of the transform can be zero.
        return jnp.linspace(0, 2 * jnp.pi, (len(self.observations) + 1) | 1, endpoint=False)
