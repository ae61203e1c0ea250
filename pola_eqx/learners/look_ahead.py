"""LookAhead (Zhang and Lesser, 2010). With ξ and h as in `TaylorTerms`:

θ_i ← θ_i - α (ξ - η h)
"""

from jaxtyping import Array

from pola_eqx.core.settings import Scalar
from pola_eqx.learners.shared_terms import TaylorTerms
from pola_eqx.learners.taylor import FirstOrderLearner


class LookAhead(FirstOrderLearner):
    """Responds to where the co-players are going, without trying to change it."""

    def _combine(self, terms: TaylorTerms, share: Scalar | int = 1) -> Array:
        return terms.naive - self.inner_rate * terms.look_ahead
