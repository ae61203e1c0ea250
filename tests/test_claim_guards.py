"""A claim is void once a later class replaces a rule that it is not said to survive."""

import pytest

from pola_eqx.core.overrides import (
    Extensible,
    claim,
    fallback,
    not_a_rule,
    replaced_rules,
    voided_by,
)


class Plain(Extensible):
    def one(self):
        return 1

    def colour(self):
        return "red"

    def size(self):
        return 3

    def _helper(self):
        return 0

    @not_a_rule
    def label(self):
        return "plain"

    @fallback(survives=["colour"])
    def two(self):
        return f"plain {2 * self.one()}"


class Fast(Plain):
    @claim(survives=["size"])
    def two(self):
        return "fast"

    @property
    @claim(otherwise=False)
    def is_fast(self):
        return True


def subclass(*parents, **members):
    return type("Own", parents, members)


def five(self):
    return 5


@pytest.mark.parametrize(
    ("replaced", "two", "is_fast"),
    [
        ("one", "plain 10", False),
        ("_helper", "plain 2", False),
        ("colour", "fast", False),
        ("size", "fast", False),
        ("label", "fast", True),
        ("something_new", "fast", True),
    ],
)
def test_a_claim_survives_only_what_it_names(replaced, two, is_fast):
    own = subclass(Fast, **{replaced: five})()
    assert (own.two(), own.is_fast) == (two, is_fast)
    assert voided_by(own, "is_fast") == ([] if is_fast else [f"Own.{replaced}"])
    assert replaced_rules(own, Fast) == ([] if is_fast else [replaced])


def test_a_class_vouches_only_for_its_own_replacements():
    class Vouching(Fast):
        one = five

        def two(self):
            return super().two()

    class Delegating(subclass(Fast, one=five)):
        def two(self):
            return super().two()

    assert (Vouching().two(), Delegating().two()) == ("fast", "plain 10")
    assert subclass(Vouching, colour=five)().two() == "fast"
    assert subclass(Vouching, size=five)().two() == "plain 10"


def test_a_claim_knows_nothing_of_a_sibling_or_a_mixin():
    sibling, claiming = subclass(Fast, one=five), subclass(Fast, is_fast=True)
    assert claiming().is_fast and not subclass(claiming, sibling)().is_fast
    assert not subclass(subclass(one=five), claiming)().is_fast
    vouching_mixin = subclass(subclass(is_fast=True), sibling)
    assert vouching_mixin().is_fast and not subclass(vouching_mixin, size=4)().is_fast


def test_a_void_claim_may_refuse_by_the_rules_name():
    def refuse(instance, rule):
        raise ValueError(f"would skip {rule}")

    class Refusing(Plain):
        @claim(otherwise=refuse)
        def three(self, times):
            return 3 * times

    assert Refusing().three(2) == 6
    with pytest.raises(ValueError, match=r"would skip Own\.one"):
        subclass(Refusing, one=five)().three(2)


def test_a_claim_must_say_what_takes_its_place():
    with pytest.raises(TypeError, match=r"Own\.three needs `otherwise`"):
        subclass(Plain, three=claim()(lambda self: 3))


def test_a_class_may_keep_a_claim_by_its_name():
    class Keeping(Fast, keeps=["two"]):
        one = five

    assert Keeping().two() == "fast" and not Keeping().is_fast
    with pytest.raises(TypeError, match="cannot keep 'one', which is no claim"):
        type("Own", (Fast,), {}, keeps=["one"])


def test_a_claim_may_survive_a_rule_in_the_instances_that_pass_a_test():
    class Checked(Plain):
        @claim(survives_if={"one": lambda own, parent: own.one() == parent.one(own)})
        def two(self):
            return "fast"

    assert subclass(Checked, one=lambda self: 1)().two() == "fast"
    assert subclass(Checked, one=five)().two() == "plain 10"
