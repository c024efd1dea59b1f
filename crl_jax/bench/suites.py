"""The named suites, and the words by which a verdict names what is wrong in each world."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from crl_jax.bench import outside
from crl_jax.bench.dataset import Dataset
from crl_jax.bench.random_designs import random_design
from crl_jax.simulate import Design
from crl_jax.support.arguments import check_choice

# Where the data is sound, a wrong fit is the training's fault.
OPTIMUM = "bad optimum"
FEW_ROWS = r"only [\d,]+ (distinct )?rows"
NOISE = "[Mm]easurement noise"
SEVERAL = "several targets|further targets|only ever hit together"
CURVES = "curve"
LAW = "not (quite )?Gaussian"
FOLD = "loses? (a|its|the) (latent's )?sign"
UNCUT = "pure shifts|imperfect|soft"


class World(NamedTuple):
    """`source` is a design, or a function from a seed to a design or to data.

    `cause` is a pattern that the reasons for doubting a fit should match. None has no one cause.
    """

    source: Design | Callable[[int], Design | Dataset]
    cause: str | None = None

    def of_seed(self, seed: int) -> Design | Dataset:
        return self.source if isinstance(self.source, Design) else self.source(seed)


def _like(base: Design, cause: str | None = OPTIMUM, **changes: Any) -> World:
    return World(replace(base, **changes), cause)


SMALL, USUAL = Design(d=4, dim_x=24, n=1500), Design(d=5, dim_x=50, n=3000)
SCREEN = Design(
    d=6, degree=1.5, n_context=3, variance=(0.5, 1.5), new_variance=(0.5, 1.5), shift=(2.0, 3.0),
    guides=3, idle=8, escape=0.25, n=750, imbalance=2 / 3, n_control=4000, n_test=2000, batches=3,
    dim_x=600, mixing="saturating", density=0.12, gain=0.36, depth=3000.0,
)  # fmt: skip
CURVED: dict[str, Any] = {"curves": "additive", "weight": (0.6, 1.2)}
_SETS: dict[str, Any] = {"hits": 2, "n_sets": 18, "guides": 1}
_small, _usual, _screen = partial(_like, SMALL), partial(_like, USUAL), partial(_like, SCREEN)
_ten, _five = partial(_like, Design()), partial(_like, Design(d=5, dim_x=50))

SIMULATED: dict[str, dict[str, World]] = {
    "quick": {
        "small": _small(),
        "small_waves": _small(mixing="waves"),
        "small_noisy": _small(NOISE, mixing="linear", noise=0.5),
        "small_pairs": _small(SEVERAL, hits=2),
        "small_screen": _screen(None, d=4, n_context=0, dim_x=200, n=450, n_control=1800, idle=3),
    },
    "paper": {
        "paper_5": _five(dim_x=20),
        "paper_10": _ten(),
        "waves": _ten(mixing="waves"),
        "bumps": _ten(mixing="bumps"),
        "no_shifts": _ten(shift=(0.0, 0.0), new_variance=(3.0, 6.0)),
        "noise": _ten(NOISE, noise=0.3),
        "few_rows": _ten(f"{OPTIMUM}|{FEW_ROWS}", n=500),
        "soft": _ten(intervention="soft"),
        "linear": _usual(mixing="linear", new_variance=(4.0, 6.0)),
        "ill_conditioned": _usual(mixing="saturating", condition=100.0),
        "multiplicative": _usual(mixing="multiplicative"),
        "saturating": _usual(mixing="saturating"),
        "sparse_loadings": _usual(mixing="saturating", density=0.25),
        "exponential": _usual(mixing="exponential"),
        "context": _small(n_context=1),
        "repeats": _small(targets=(0, 0, 1, 2, 3, -1)),
        "batches": _small(batches=3, imbalance=0.7, n_control=3000),
    },
    "wider": {
        "curved": _five(CURVES, **CURVED),
        "curved_waves": _five(CURVES, mixing="waves", **CURVED),
        "curved_mlp": _five(CURVES, curves="mlp", weight=(0.6, 1.2)),
        "curved_10": _ten(CURVES, **CURVED),
        **{law: _five(LAW, noise_law=law) for law in ("skewed", "laplace", "student", "uniform")},
        "two_targets": _five(SEVERAL, hits=2, n=5000),
        "three_targets": _ten(SEVERAL, hits=3, n_sets=24, n=5000, mixing="waves"),
        "chained_targets": _five(SEVERAL, n=5000, targets=(0, (0, 1), (1, 2), (2, 3), (3, 4))),
        "one_pair": _five(SEVERAL, n=5000, targets=(0, 1, 2, 3, 4, (1, 3))),
        "two_targets_few_rows": _five(f"{SEVERAL}|{FEW_ROWS}", hits=2, n=300),
        "do": _five("do-interventions", intervention="do"),
        "escapers": _small("not respond", escape=1 / 3),
        "curved_two_targets": _five(f"{CURVES}|{SEVERAL}", hits=2, n=5000, **CURVED),
        "curved_few_rows": _five(f"{CURVES}|{FEW_ROWS}", n=400, **CURVED),
        "curved_noisy": _usual(f"{CURVES}|{NOISE}", noise=0.7, **CURVED),
    },
    "screens": {
        "screen": _screen(None),
        "screen_shallow": _screen(None, depth=800.0),
        "screen_no_escape": _screen(None, escape=0.0),
        "screen_many_idle": _screen(None, idle=200, n=150),
        "screen_dense": _screen(None, density=1.0),
        "screen_peaked": _screen(None, mixing="peaked", signal=0.6),
        "screen_sets": _screen(SEVERAL, **_SETS),
        "screen_curved": _screen(CURVES, **CURVED),
        "screen_sets_curved": _screen(f"{CURVES}|{SEVERAL}", **_SETS, **CURVED),
    },
    "broken": {
        "feedback": _usual("loop|feedback", degree=1.0, feedback=0.4),
        "hidden_cause": _usual("hidden common cause", degree=1.0, confounding=0.6),
        "unhit": _usual("context|may be missing", unhit=1),
        "lost_sign": _small(FOLD, fold="abs"),
        "lost_sign_squared": _small(FOLD, mixing="waves", fold="square"),
        "lost_sign_tanh": _usual(FOLD, n=2000, mixing="saturating", fold="abs"),
        "lost_sign_noisy": _small(FOLD, mixing="linear", noise=0.5, fold="abs"),
        "dependent_rows": _usual("independent", autocorrelation=0.9),
        "heteroscedastic": _small(f"spread depends|{LAW}", heteroscedasticity=0.6),
        "shifts": _usual(UNCUT, intervention="shift"),
        "one_shift": _usual(UNCUT, intervention=("shift", *["perfect"] * 4)),
        "few_sets": _usual(SEVERAL, hits=2, n_sets=3),
        "weak": _usual(
            "too weak|more strongly|stronger",
            shift=(0.0, 0.15), variance=(1.0, 1.0), new_variance=(1.0, 1.1), degree=0.3,
        ),
        "much_noise": _usual(NOISE, noise=2.5),
        "waves_noise": _usual(NOISE, mixing="waves", noise=1.5),
        "wound": _small(f"{OPTIMUM}|{FOLD}", mixing="waves", variance=(12.0, 16.0)),
        "40_rows": _usual(FEW_ROWS, n=40),
        "few_controls": _small(FEW_ROWS, n_control=40),
        "sentinels": _small("outlier", sentinels=0.0015),
        "outliers": _small("outlier", outliers=0.002),
        "duplicates": _small("duplicate", duplicates=0.976),
    },
    "random": {"random": World(random_design)},
}  # fmt: skip
NAMES = (*SIMULATED, "outside")
Suite = str | Sequence[str] | Mapping[str, Design]


def designs(suite: str, seed: int = 0) -> dict[str, Design]:
    """Return the designs of a simulated suite by name. Only that of "random" follows the seed."""
    check_choice("suite", suite, tuple(SIMULATED))
    return {name: world.of_seed(seed) for name, world in SIMULATED[suite].items()}  # type: ignore[misc]


def find_worlds(suite: Suite, data: str | os.PathLike[str] | None) -> dict[tuple[str, str], World]:
    """Return the worlds by their suite's name and their own."""
    if isinstance(suite, Mapping):
        if not all(isinstance(k, str) and isinstance(v, Design) for k, v in suite.items()):
            raise ValueError("A suite of your own maps names to crl_jax.simulate.Design.")
        return {("own", name): World(design) for name, design in suite.items()}
    names: Any = suite if isinstance(suite, list | tuple) else [suite]
    found: dict[tuple[str, str], World] = {}
    if data is not None and "outside" not in names:
        raise ValueError("data is the folder of the suite 'outside', which is not among these.")
    for name in names:
        check_choice("suite", name, NAMES, otherwise="a dict of designs")
        worlds = SIMULATED.get(name) or {k: World(v) for k, v in outside.present(data).items()}
        found |= {(name, key): world for key, world in worlds.items()}
    return found
