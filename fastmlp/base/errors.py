"""Exceptions that cross layers."""


class DivergenceError(FloatingPointError):
    """The loss or the gradient overflowed. The message says which weights the model now holds."""

    __module__ = "fastmlp"


class BackendError(RuntimeError):
    """A backend cannot run here, or cannot do what was asked."""

    __module__ = "fastmlp"


class OutOfRange(ValueError):
    """A value in the data is unusable. Engines raise it bare, and `Data.explain` names it."""
