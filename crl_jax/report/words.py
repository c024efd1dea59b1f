"""Numbers and users' text, as the page writes them."""

import math
import re

# Control characters, halves of surrogate pairs, and marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_LEAST_Q = 1e-300


def printable(value: object) -> object:
    return _UNPRINTABLE.sub("\ufffd", value) if type(value) is str else value


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def number(value: float, digits: int = 2, sign: str = "") -> str:
    return "–" if math.isnan(value) else f"{value:{sign}z.{digits}f}".replace("-", "−")


def q_text(q: float) -> str:
    if q < _LEAST_Q:
        return f"<{_LEAST_Q}"
    return f"{q:.1e}" if q < 0.001 else number(q, 3)
