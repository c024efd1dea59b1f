"""Checks of single arguments, with messages that name the cause."""

import difflib
import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any


def check_choice(name: str, value: Any, choices: Sequence[Any], otherwise: str = "") -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        listed = ", ".join(map(repr, choices)) + (otherwise and f", or {otherwise}")
        raise ValueError(f"{name} must be one of {listed}, not {value!r}.")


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


def check_setting(name: str, known: Iterable[str]) -> None:
    if name not in (known := list(known)):
        close = difflib.get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(known)}."
        raise ValueError(f"Unknown setting {name!r}. {hint}")
