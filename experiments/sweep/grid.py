"""From flags to the list of runs."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from crl_jax.config import SETTINGS, parse_value
from crl_jax.data.environments import MIN_ROWS
from crl_jax.support.arguments import check_integer, check_setting
from crl_jax.support.results import Record
from experiments import design_flags, fit_flags
from experiments.fits import ARGUMENTS
from experiments.runs import TableRun


@dataclass(frozen=True)
class GridRun:
    """A run, and its values of the grid's settings."""

    point: dict[str, Any]
    run: TableRun

    def settings(self) -> Record:
        return self.point | self.run.settings()


def parse_grid(specs: Sequence[str]) -> dict[str, list[Any]]:
    """Read texts such as "learning_rate=0.003,0.01". One may hold several, between semicolons."""
    grid: dict[str, list[Any]] = {}
    for spec in (part for text in specs for part in text.split(";")):
        name, _, listed = (part.strip() for part in spec.partition("="))
        values = [parse_value(value) for value in listed.split(",") if value.strip()]
        if not (name and values):
            raise ValueError(f"The grid {spec!r} is empty. Write --grid=NAME=VALUE,VALUE.")
        if name in grid or any(values.count(value) > 1 for value in values):
            raise ValueError(f"The grid repeats {name!r} or one of its values.")
        grid[name] = values
    return grid


def list_runs(grid: dict[str, list[Any]], methods: list[str], seeds: range) -> list[GridRun]:
    """Return every run, checked as far as that needs no data."""
    own, runs = fit_flags.own_weights(grid.get("method", methods)), []
    known = ("method", *design_flags.FIELDS, *ARGUMENTS, *SETTINGS)
    for name in grid:
        check_setting(name, (*known, *own))
        if name in known and name in own:
            raise ValueError(
                f"{name!r} is both a setting and a recipe's weight. Rename the weight."
            )
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        changes = dict(point)
        chosen = [changes.pop("method")] if "method" in point else methods
        design, mixing = design_flags.design(
            **{name: changes.pop(name) for name in design_flags.FIELDS if name in point}
        )
        check_integer("n", design.n, MIN_ROWS)
        for fit in fit_flags.fits(chosen, own, **changes):
            runs += [GridRun(point, TableRun(design, fit, seed, mixing)) for seed in seeds]
            runs[-1].run.check()
    return [_with_own_checkpoints(one) for one in runs]


def digest(settings: Any) -> str:
    """Return a name for `settings` that is the same in every process."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def _with_own_checkpoints(one: GridRun) -> GridRun:
    """Runs that differ only after training would else write one checkpoint at the same time."""
    fit = one.run.fit
    if fit.config.checkpoint_dir is None:
        return one
    name = digest(one.settings())[:16]
    config = replace(fit.config, checkpoint_dir=Path(fit.config.checkpoint_dir, name))
    return replace(one, run=replace(one.run, fit=replace(fit, config=config)))
