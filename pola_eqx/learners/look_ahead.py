"""LookAhead (Zhang and Lesser, 2010). With ξ and h as in `TaylorTerms`:

θ_i ← θ_i - α (ξ - η h)
"""

from jaxtyping import Array, PRNGKeyArray

from pola_eqx.agents.agent import Agent
from pola_eqx.core.axes import Batched
from pola_eqx.core.settings import Scalar
from pola_eqx.learners.losses import LossAux
from pola_eqx.learners.table import Table
from pola_eqx.learners.taylor import FirstOrderLearner, SharedGradients, TermsOf, taylor_terms


class LookAhead(FirstOrderLearner):
    """Responds to where the co-players are going, without trying to change it."""

    def objective(
        self, agent: Agent, table: Table, keys: Batched[Array, "2"]
    ) -> tuple[Scalar, LossAux]:
        terms, aux = taylor_terms(self, agent, table, keys)
        return terms.naive - self.inner_rate * terms.look_ahead, aux

    def _shared_gradients(self, terms_of: TermsOf, key: PRNGKeyArray) -> SharedGradients:
        terms, play = terms_of(key)
        return terms.naive - self.inner_rate * terms.look_ahead, play, {}
