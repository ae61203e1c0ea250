"""The guards that make sure that an override always runs.

A *claim* is a member that holds only for the methods that it was written for: a fact such as
`symmetric`, or a fast path. A class's other methods and properties are its *rules*. A claim is void
in any later class that replaces a rule, unless it names that rule in `survives`. So to forget a
rule gives a refusal or a slower path, and never a wrong number.

A class that defines a claim itself vouches for it, and may call its parent's through `super()`.

As each subclass is defined, `_void_outdated_claims` gives it a `_VoidClaim` in place of each claim
that it outdates. The rest of this file refuses methods that would never be called.
"""

import dataclasses
import difflib
import inspect
import re
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import equinox as eqx

from pola_eqx.core.definitions import is_of_library

Method = TypeVar("Method", bound=Callable[..., Any])

# For a rule, a test of the instance and of the class that made the claim.
SurvivalTests = Mapping[str, Callable[[Any, type], bool]]

OWN_HELPERS = "*"  # as a key of `SurvivalTests`: any rule that no class of the library has
_PLAIN_METHOD = object()
_NEARLY_EQUAL = 0.82  # `chnage` is 0.83 like `change`, and `inner_step` 0.56 like `inner_loop`


@dataclasses.dataclass(frozen=True)
class _Declaration:
    """The mark that `claim`, `fallback` and `not_a_rule` leave on a function."""

    survives: tuple[str, ...] = ()
    survives_if: SurvivalTests = dataclasses.field(default_factory=dict)
    otherwise: Any = _PLAIN_METHOD
    is_fallback: bool = False
    is_claim: bool = True

    def __call__(self, method: Method) -> Method:
        vars(method)["_declaration"] = self
        return method


def claim(
    *,
    survives: Iterable[str] = (),
    survives_if: SurvivalTests | None = None,
    otherwise: Any = _PLAIN_METHOD,
) -> _Declaration:
    """Declare a method, or the function of a property, to be a claim. So are its overrides.

    Args:
        survives: The rules that a later class may replace without making it void. Those that the
            claim's first declaration names hold for every override, and need not be repeated.
        survives_if: Rules that it survives in those instances that pass a test.
        otherwise: The result once it is void. A function is called with the instance and the
            replaced rule's full name, and may raise. By default, the `fallback` runs.

    Returns:
        A decorator.
    """
    return _Declaration(tuple(survives), survives_if or {}, otherwise)


def fallback(
    *, survives: Iterable[str] = (), survives_if: SurvivalTests | None = None
) -> _Declaration:
    """Declare the version of a method that always holds. Its overrides, a user's too, are claims.

    It runs in place of one that is void. The arguments are those of `claim`, for all of them.
    """
    return _Declaration(tuple(survives), survives_if or {}, is_fallback=True)


def not_a_rule(method: Method) -> Method:
    """Declare a method that only describes or measures: its overrides leave every claim valid."""
    return _Declaration(is_claim=False)(method)


def replaced_rules(instance: object, since: type, survives: Iterable[str] = ()) -> list[str]:
    """Return the rules of `since` that `instance` does not inherit from it, less `survives`."""
    return _replaced_rules(type(instance), since, survives)


def voided_by(instance: object, name: str) -> list[str]:
    """Return the rules whose replacement has made the claim `name` void, as `Class.rule`."""
    void = inspect.getattr_static(type(instance), name)
    return void.rules_of(instance) if isinstance(void, _VoidClaim) else []


def as_written(instance: object, name: str) -> Any:
    """Return the inherited attribute `name`, even if it is a claim that is void."""
    return _bound(vars(defining_class(type(instance), name))[name], instance)


def _bound(member: Any, instance: object) -> Any:
    return member.__get__(instance) if hasattr(member, "__get__") else member


def _replaced_rules(cls: type, since: type, survives: Iterable[str]) -> list[str]:
    # A plain mixin has no rules of its own, and speaks for the classes that follow it.
    mro = cls.__mro__
    known = since.__mro__ if issubclass(since, Extensible) else mro[mro.index(since) :]
    methods = {name for base in known for name in _methods_of(base)}
    rules = methods - _declarations(cls).keys() - set(survives)
    return [
        name
        for later in mro
        if later not in known
        for name in vars(later)
        if name in rules and defining_class(cls, name) is later and _is_replacement(later, name)
    ]


def _is_replacement(cls: type, name: str) -> bool:
    """Return False for constructors and the like, and for the library's own private methods."""
    if name.startswith("__"):
        return name == "__call__"
    return not (name.startswith("_") and is_of_library(cls.__module__))


def _declarations(cls: type) -> dict[str, dict[type, _Declaration]]:
    """Return each declared name's declarations by class, with the first declaration first."""
    found: dict[str, dict[type, _Declaration]] = {}
    for base in reversed(cls.__mro__):
        for name, member in vars(base).items():
            if inspect.isfunction(each := _function(member)) and "_declaration" in vars(each):
                found.setdefault(name, {})[base] = vars(each)["_declaration"]
    return found


@dataclasses.dataclass(frozen=True)
class _VoidClaim:
    """The descriptor that hides an inherited claim in a class that has replaced some rules.

    It holds classes and names alone, so that cloudpickle can send the class that has it.
    """

    name: str
    origin: type  # who first declared the claim, and so has its fallback
    author: type  # who last defined or kept it
    parent: type  # whose rules it was written for
    replaced: list[str]

    def rules_of(self, instance: object) -> list[str]:
        cls = type(instance)
        given = _terms(cls, self.name, self.author).survives_if
        library = {name for x in cls.__mro__ if is_of_library(x.__module__) for name in vars(x)}
        tests = {
            x: given.get(x if x in library or x in given else OWN_HELPERS) for x in self.replaced
        }
        # A test may have to compile, so none runs if an untested rule has settled it.
        failed = [rule for rule, test in tests.items() if test is None] or [
            rule for rule, test in tests.items() if test and not test(instance, self.parent)
        ]
        return [f"{type(instance).__name__}.{rule}" for rule in failed]

    def __set__(self, instance: object, value: Any) -> None:
        """Take precedence over the instance's own value, for a claim that is a field."""
        vars(instance)[self.name] = value

    def __get__(self, instance: object, cls: Any = None) -> Any:
        plain = vars(self.origin)[self.name]
        bound, is_property = self.__get__, isinstance(plain, property)
        if instance is None:  # so that `Class.claim(instance)` is guarded too
            return property(bound) if is_property else lambda own, *x, **y: bound(own)(*x, **y)
        if not (rules := self.rules_of(instance)):
            return _bound(inspect.getattr_static(self.author, self.name), instance)
        otherwise = _terms(type(instance), self.name, self.author).otherwise
        if otherwise is _PLAIN_METHOD:
            return _bound(plain, instance)

        def result(*_: Any, **__: Any) -> Any:
            return otherwise(instance, rules[0]) if inspect.isfunction(otherwise) else otherwise

        return result() if is_property else result


def _terms(cls: type, name: str, author: type) -> _Declaration:
    """Merge a claim's first declaration with that of `author`'s version, if it has one."""
    declarations = _declarations(cls)[name]
    first, own = next(iter(declarations.values())), declarations.get(author, _Declaration())
    otherwise = first.otherwise if own.otherwise is _PLAIN_METHOD else own.otherwise
    survives_if = {**first.survives_if, **own.survives_if}
    return _Declaration(first.survives + own.survives, survives_if, otherwise)


def _void_outdated_claims(cls: type) -> None:
    mro = cls.__mro__
    for name, declarations in _declarations(cls).items():
        origin, first = next(iter(declarations.items()))
        if not first.is_claim:
            continue
        if not first.is_fallback and first.otherwise is _PLAIN_METHOD:
            raise TypeError(f"the claim {origin.__name__}.{name} needs `otherwise`, or a fallback")
        definer = defining_class(cls, name)
        author = next(x for x in mro if x is definer or name in vars(x).get("_kept_claims", ()))
        if author in declarations and declarations[author].is_fallback:
            continue
        since = author
        if inspect.isabstract(author) and not is_of_library(author.__module__):
            # A user's abstract class speaks for the class that completes it.
            heirs = [base for base in mro[::-1] if issubclass(base, author)]
            since = next((base for base in heirs if not inspect.isabstract(base)), cls)
        if replaced := _replaced_rules(cls, since, _terms(cls, name, author).survives):
            parent = next(base for base in mro[mro.index(since) :] if issubclass(base, Extensible))
            setattr(cls, name, _VoidClaim(name, origin, author, parent, replaced))


def overridden(instance: object, base: type, *methods: str) -> list[str]:
    """Return those of `methods` that `instance` does not inherit unchanged from `base`."""
    return [
        name
        for name in methods
        if defining_class(type(instance), name) is not defining_class(base, name)
    ]


def defining_class(cls: type, name: str) -> type | None:
    """The class from which `cls` has its attribute `name`."""
    having = (base for base in cls.__mro__ if name in vars(base))
    return next((base for base in having if not isinstance(vars(base)[name], _VoidClaim)), None)


def declaring_classes(cls: type) -> dict[str, type]:
    """Each annotated name of `cls`, with the class whose annotation holds."""
    return {name: base for base in cls.__mro__[::-1] for name in inspect.get_annotations(base)}


class Extensible(eqx.Module):
    """A module whose subclasses lose outdated claims, and are refused if a method would not run.

    `class Mine(Parent, keeps=["symmetric"])` vouches for claims without defining them again.
    """

    def __init_subclass__(cls, keeps: Iterable[str] = (), **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls._kept_claims = tuple(keeps)
        for name in cls._kept_claims:
            if name not in _declarations(cls):
                raise TypeError(f"{cls.__name__} cannot keep {name!r}, which is no claim")
        library = [base for base in cls.__mro__[1:] if is_of_library(base.__module__)]
        inherited = [name for base in library for name in _methods_of(base)]
        for name in _added_by(cls):
            if any(hasattr(vars(base).get(name), "__final__") for base in library):
                raise TypeError(
                    f"{cls.__name__} cannot override {name}. For one agent's update, override "
                    "improve or draw. For the whole population's, subclass Algorithm"
                )
            if name not in inherited and _is_public(name):
                _refuse_near_miss(cls, name, list(filter(_is_public, inherited)))
        _void_outdated_claims(cls)


def refuse_uncalled(cls: type, names: Iterable[str], advice: str) -> None:
    """Refuse any method of `names` that `cls` adds, unless its own code uses it."""
    own = [base for base in cls.__mro__ if base is cls or not is_of_library(base.__module__)]
    for name in sorted(_added_by(cls).keys() & set(names)):
        if not any(name in _names_used_by(base, besides=name) for base in own):
            raise TypeError(f"{cls.__name__}.{name} would never be called: {advice}")


def refuse_shadowing(outer: object, inner: object) -> None:
    """Refuse a method that a user gives `outer` in place of one that `inner` calls on itself."""
    cls = type(outer)
    library = [base for base in cls.__mro__ if is_of_library(base.__module__)]
    new = [name for name in _added_by(cls) if not any(hasattr(base, name) for base in library)]
    advice = f"{type(inner).__name__} calls its own. Subclass that, or override `step`"
    refuse_uncalled(
        cls, [name for name in new if _is_public(name) and hasattr(inner, name)], advice
    )


def _added_by(cls: type) -> dict[str, Any]:
    """The methods that `cls` defines, or takes from a mixin."""
    mixins = [base for base in cls.__mro__ if not issubclass(base, Extensible)]
    return {
        name: method
        for base in (cls, *mixins)
        for name, method in _methods_of(base).items()
        if defining_class(cls, name) is base
    }


def _refuse_near_miss(cls: type, name: str, called: list[str]) -> None:
    """Refuse a method whose name is nearly that of one which the library has `called`."""
    own = _added_by(cls)
    by_stem = {_stem(each): each for each in called if each not in own}
    for match in difflib.get_close_matches(_stem(name), by_stem, n=1, cutoff=_NEARLY_EQUAL):
        advice = f"did you mean {by_stem[match]}? If not, begin its name with _"
        refuse_uncalled(cls, [name], advice)


def _stem(name: str) -> str:
    return re.sub(r"^(on|get|compute|make|is|should)_|_", "", name).lower()


def _is_public(name: str) -> bool:
    is_call = bool(difflib.get_close_matches(name, ["__call__"], cutoff=_NEARLY_EQUAL))
    return is_call or not name.startswith("_")


def _methods_of(cls: type) -> dict[str, Any]:
    """Those under a decorator too, such as `classmethod` or `eqx.filter_jit`."""
    return {
        name: each for name, each in vars(cls).items() if inspect.isfunction(_undecorated(each))
    }


def _undecorated(attribute: Any) -> Any:
    return inspect.unwrap(_function(attribute))


def _function(attribute: Any) -> Any:
    """The function behind a property or a static method, and otherwise `attribute` itself."""
    if isinstance(attribute, property):
        return attribute.fget
    return attribute.__func__ if isinstance(attribute, staticmethod) else attribute


def _names_used_by(cls: type, besides: str) -> Iterator[str]:
    methods = [method for name, method in _methods_of(cls).items() if name != besides]
    codes = [_undecorated(method).__code__ for method in methods]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        yield from code.co_names
