"""Compare methods on suites of worlds whose truth is known. See docs/bench.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crl_jax.bench.figure import plot
    from crl_jax.bench.runner import run
    from crl_jax.bench.suites import designs
    from crl_jax.bench.summary import summarise

__all__ = ["designs", "plot", "run", "summarise"]

# Imported on first use, so that the experiments and the other commands do not wait for the rivals.
_HOMES = {"designs": "suites", "plot": "figure", "run": "runner", "summarise": "summary"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
