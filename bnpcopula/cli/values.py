"""Parsers of the values of options."""

import argparse
from collections.abc import Callable
from typing import Any


def _parse_range(text: str) -> tuple[float | None, ...]:
    lower, upper = text.split(":")
    return tuple(float(end) if end else None for end in (lower, upper))


def parse_value_or_range(text: str) -> float | tuple[float | None, ...]:
    """Return the number in `VALUE`, or the two ends of `LOW:HIGH`."""
    return _parse_range(text) if ":" in text else float(text)


def parse_names(text: str) -> list[str]:
    """Return the names in `A,B`."""
    return text.split(",")


def parse_given(text: str) -> tuple[str, str]:
    """Return the name and the unparsed value in `A=VALUE`."""
    name, value = text.split("=", 1)
    return name, value


def parse_bounds(text: str) -> tuple[str, tuple[float | None, ...]]:
    """Return the column and the two ends in `A=LOW:HIGH`."""
    column, ends = text.rsplit("=", 1)
    return column, _parse_range(ends)


def parse_resolution(text: str) -> tuple[str, float]:
    """Return the column and the step in `A=STEP`."""
    column, step = text.rsplit("=", 1)
    return column, float(step)


def parse_type(text: str) -> tuple[str, str]:
    """Return the column and the type in `A=TYPE`."""
    column, column_type = text.rsplit("=", 1)
    return column, column_type


def parse_censored(text: str) -> tuple[str, dict[str, str]]:
    """Return the column and the rule in `A=right:FLAG` or `A=lower:B,upper:C`."""
    column, rule = text.split("=", 1)
    return column, dict(part.split(":", 1) for part in rule.split(","))


def make_repeatable_option(parse: Callable[[str], object], metavar: str) -> dict[str, Any]:
    """Return the `add_argument` keywords of a repeatable option whose error shows `metavar`."""

    def parse_argument(text: str) -> object:
        try:
            return parse(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected {metavar}, not {text!r}") from None

    return {"type": parse_argument, "metavar": metavar, "action": "append", "default": []}
