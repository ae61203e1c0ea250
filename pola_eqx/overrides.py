"""Finding out which methods a subclass has replaced, so that no fast path skips them."""


def overridden(instance: object, base: type, *methods: str) -> list[str]:
    """Those of `methods` that `instance` does not inherit unchanged from `base`."""
    return [name for name in methods if _owner(type(instance), name) is not _owner(base, name)]


def bypassed_by(shortcut: str, instance: object, *methods: str) -> list[str]:
    """Those of `methods` that were replaced after the method `shortcut` was written.

    A shortcut, such as `Network.prepared` or `Game.chain`, restates what other methods do. It
    can speak only for the methods that its own class had.
    """
    return overridden(instance, _owner(type(instance), shortcut) or object, *methods)


def _owner(cls: type, name: str) -> type | None:
    return next((base for base in cls.__mro__ if name in vars(base)), None)
