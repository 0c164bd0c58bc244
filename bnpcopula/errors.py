"""The package's exceptions and warnings, and checks of common arguments."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral

MAX_RESULT_NUMBERS = 500_000_000


class InputError(ValueError):
    """The data, an option or a file cannot be used. The message says how to fix it."""


class ConvergenceWarning(UserWarning):
    """The chains of a fit do not yet agree."""


class ExtrapolationWarning(UserWarning):
    """A query lies far outside the data, so its result depends on the model's tails."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called the package."""
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


@contextmanager
def suppress_extrapolation_warnings() -> Iterator[None]:
    """Ignore `ExtrapolationWarning`, for queries at points that the package selects."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExtrapolationWarning)
        yield


def check_result_size(number_count: int, description: str, advice: str) -> None:
    """Raise `InputError` if a result of `number_count` numbers exceeds `MAX_RESULT_NUMBERS`."""
    if number_count > MAX_RESULT_NUMBERS:
        limit = f"over the limit of {MAX_RESULT_NUMBERS:,}"
        raise InputError(f"{description} would hold {number_count:,} numbers, {limit}. {advice}")


def require_choice(name: str, value: object, choices: Sequence[str | None]) -> None:
    """Raise `InputError` unless `value`, of the option `name`, is one of `choices`."""
    if not isinstance(value, str | None) or value not in choices:
        listed = " or ".join(repr(choice) for choice in choices if choice)
        raise InputError(f"{name} must be {listed}, not {value!r}.")


def require_count(name: str, value: object, minimum: int, maximum: int | None = None) -> None:
    """Raise `InputError` unless the option `name` is an integer from `minimum` to `maximum`."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or int(value) < minimum or (maximum is not None and int(value) > maximum):  # type: ignore[call-overload]
        valid_range = (
            f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"
        )
        raise InputError(f"{name} must be an integer {valid_range}, not {value!r}.")
