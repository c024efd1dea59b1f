"""Checks of single arguments, with messages that name the cause."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_integer(name: str, value: Any, low: int, high: int | None = None) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < low or (high is not None and value > high):
        bounds = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {bounds}, not {value!r}.")


def check_number(name: str, value: Any, positive: bool = False) -> None:
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not real or not math.isfinite(value) or value < 0 or (positive and value == 0):
        kind = "positive" if positive else "non-negative"
        raise ValueError(f"{name} must be a finite, {kind} number, not {value!r}.")


def check_range(name: str, value: Any, positive: bool = False) -> None:
    if not isinstance(value, tuple) or len(value) != 2:
        raise ValueError(f"{name} must be a pair (low, high), not {value!r}.")
    for bound in value:
        check_number(f"each bound of {name}", bound, positive)
    if value[0] > value[1]:
        raise ValueError(f"{name} must be a pair (low, high) with low <= high, not {value!r}.")
