"""Finding out which methods a subclass has replaced, so that no fast path skips them."""


def overridden(instance: object, base: type, *methods: str) -> list[str]:
    """Those of `methods` that `instance` does not inherit unchanged from `base`."""
    return [
        name
        for name in methods
        if defining_class(type(instance), name) is not defining_class(base, name)
    ]


def bypassed_by(shortcut: str, instance: object, *methods: str) -> list[str]:
    """Those of `methods` that were replaced after the method `shortcut` was written.

    A shortcut, such as `Network.prepared` or `Game.chain`, restates what other methods do. It
    can speak only for the methods that its own class had.
    """
    return overridden(instance, defining_class(type(instance), shortcut) or object, *methods)


def defining_class(cls: type, name: str) -> type | None:
    """The class from which `cls` has its attribute `name`."""
    return next((base for base in cls.__mro__ if name in vars(base)), None)
