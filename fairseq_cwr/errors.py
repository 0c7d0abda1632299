"""Exceptions for invalid user input."""


class InputError(ValueError):
    """An invalid file, flag or argument. The message names the parameter, its value and the fix."""


class InapplicableFlagError(InputError):
    """A flag that has no effect in combination with the others. `key` is its config key."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def is_divergence_error(error: BaseException) -> bool:
    """Return whether fairseq raised `error` because the gradients are not finite."""
    # fairseq's NaN detector can raise a second exception while it handles the first.
    return any(isinstance(cause, FloatingPointError) for cause in (error, error.__context__))
