"""From flags to the list of runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from crl_jax.checks import check_choice, check_integer
from crl_jax.config import Config, check_setting, parse_value
from crl_jax.data.environments import MIN_ROWS
from crl_jax.methods import Hyper
from crl_jax.simulate import Design
from experiments import design_flags
from experiments.results import Record
from experiments.runs import describe

_CONFIG_KEYS = (
    *Hyper._fields, "steps", "epochs", "batch_size", "hidden", "decoder_hidden",
    "validation_fraction", "edge_threshold", "refine",
)  # fmt: skip


@dataclass(frozen=True)
class Run:
    point: dict[str, Any]
    design: Design
    method: str
    config: Config
    seed: int

    def settings(self) -> Record:
        return self.point | asdict(self.design) | describe(self.method, self.seed, self.config)


def parse_grid(specs: Sequence[str]) -> dict[str, list[Any]]:
    """Read texts such as "learning_rate=0.003,0.01". One may hold several, between semicolons."""
    grid: dict[str, list[Any]] = {}
    for spec in (part for text in specs for part in text.split(";")):
        name, _, listed = (part.strip() for part in spec.partition("="))
        if name:
            check_setting(name, ("method", *design_flags.SCALARS, *_CONFIG_KEYS))
        values = [parse_value(value) for value in listed.split(",") if value.strip()]
        if not (name and values):
            raise ValueError(f"The grid {spec!r} is empty. Write --grid=NAME=VALUE,VALUE.")
        if name in grid or any(values.count(value) > 1 for value in values):
            raise ValueError(f"The grid repeats {name!r} or one of its values.")
        grid[name] = values
    return grid


def list_runs(grid: dict[str, list[Any]], methods: Sequence[str], seeds: range) -> list[Run]:
    runs = []
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        design = design_flags.design(
            **{k: v for k, v in point.items() if k in design_flags.SCALARS}
        )
        config = design_flags.config(**{k: v for k, v in point.items() if k in _CONFIG_KEYS})
        check_integer("n", design.n, MIN_ROWS)
        if config.checkpoint_dir:
            raise ValueError(
                "A sweep resumes run by run. For checkpoints use experiments.synthetic."
            )
        for method in [point["method"]] if "method" in point else methods or [""]:
            check_choice("method", method, ("hybrid", "contrastive"))
            runs += [Run(point, design, method, config, seed) for seed in seeds]
    return runs
