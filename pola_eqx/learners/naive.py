"""Naive learning: a policy gradient that takes the co-players as fixed."""

from pola_eqx.learners.gradient import GradientLearner, Plan


class Naive(GradientLearner):
    """One step on one's own loss, with no look-ahead."""

    def plan(self) -> Plan:
        return Plan()
