"""A pooled screen in NumPy, with negative binomial counts. The simulator is checked against it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from crl_jax import CausalRepresentation, metrics
from crl_jax.scm import Additive

CONTROL = "control"
_BLOCK = 2000


@dataclass(frozen=True, kw_only=True)
class ScreenDesign:
    """The sizes and strengths of a screen.

    Attributes:
        degree: Edges expected per latent.
        guides: Per latent.
        idle: Guides that do nothing.
        cells: Per guide, on average.
        escape: The share of a guide's cells that are drawn as controls.
        context: Factors that vary in every cell and are never hit.
        depth: The median total count.
        tuning: "saturating" genes rise or fall with their drive. "peaked" ones have a best value,
            and "narrow" ones respond only near it. "switch" ones turn on at a threshold.
        edges: "linear", or "curved": each has a curve, as in `Design`, and a weight of 0.6 to 1.2.
        spread: Multiplies the latents' noise: that of all, or of each.
        keeps: The share of what its causes give that a latent keeps when it is hit.
        density: The share of the loadings that are not 0. More of them are each smaller.
        stress: How far every guide that acts moves the first of the context, about. Such
            guides are knock-outs, and all lower their latents.
    """

    d: int = 6
    degree: float = 1.5
    guides: int = 3
    idle: int = 8
    cells: int = 500
    controls: int = 4000
    escape: float = 0.25
    context: int = 3
    genes: int = 600
    batches: int = 3
    depth: float = 3000.0
    shift: tuple[float, float] = (2.0, 3.0)
    tuning: str = "saturating"
    edges: str = "linear"
    spread: float | tuple[float, ...] = 1.0
    keeps: float = 0.0
    density: float = 0.12
    stress: float = 0.0


class Screen(NamedTuple):
    """The data and its truth.

    Attributes:
        counts: (cells, genes).
        guide, batch: (cells,), as text.
        z: (cells, d).
        responded: (cells,).
        adjacency: (d, d).
        targets: Each guide's latent, or None.
    """

    counts: sparse.csr_array
    guide: np.ndarray
    batch: np.ndarray
    z: np.ndarray
    responded: np.ndarray
    adjacency: np.ndarray
    targets: dict[str, int | None]


def _signed(rng: np.random.Generator, low: float, high: float, size: tuple[int, ...]) -> np.ndarray:
    return rng.uniform(low, high, size) * rng.choice([-1, 1], size)


def simulate_screen(seed: int, design: ScreenDesign) -> Screen:
    rng, d = np.random.default_rng(seed), design.d
    edges = np.triu(rng.random((d, d)) < 2 * design.degree / max(d - 1, 1), 1)
    curved = design.edges == "curved"
    low, high = (0.6, 1.2) if curved else (0.25, 1)
    adjacency = edges * _signed(rng, low, high, (d, d))
    curves: Any = Additive(jnp.asarray(rng.integers(4, size=(d, d)))) if curved else None
    nodes = rng.permutation(np.append(np.arange(d).repeat(design.guides), [-1] * design.idle))
    nodes = np.append(-1, nodes).astype(int)
    labels = np.array([CONTROL, *(f"guide_{e:04d}" for e in range(1, len(nodes)))])
    sizes = np.append(design.controls, design.cells * rng.uniform(0.5, 1.5, len(nodes) - 1))
    env = rng.permutation(np.arange(len(nodes)).repeat(sizes.astype(int)))
    responded = (nodes[env] >= 0) & (rng.random(len(env)) >= design.escape)

    z = rng.standard_normal((len(env), d)) * np.sqrt(rng.uniform(0.5, 1.5, d)) * design.spread
    shift, spread = _signed(rng, *design.shift, nodes.shape), rng.uniform(0.5, 1.5, nodes.shape)
    shift = -np.abs(shift) if design.stress else shift
    set_to = shift[env] + np.sqrt(spread[env]) * rng.standard_normal(len(env))
    for j in range(d):
        given = np.asarray(curves(adjacency, z))[:, j] if curves else z @ adjacency[:, j]
        hit = responded & (nodes[env] == j)
        z[:, j] = np.where(hit, set_to + design.keeps * given, z[:, j] + given)
    shares = rng.dirichlet(np.full(design.batches, 3.0), len(nodes))
    batch = (rng.random((len(env), 1)) > shares.cumsum(1)[env, :-1]).sum(1)
    factors = np.hstack([z, rng.standard_normal((len(env), design.context))])
    if design.stress:
        factors[:, d] += design.stress * responded * rng.uniform(0.5, 1.5, d)[nodes[env]]
    counts = _counts(rng, design, factors, batch)
    targets = {str(g): int(j) if j >= 0 else None for g, j in zip(labels, nodes, strict=True)}
    del targets[CONTROL]
    lanes = np.array([f"lane_{b}" for b in range(design.batches)])
    return Screen(counts, labels[env], lanes[batch], z, responded, adjacency, targets)


def _counts(
    rng: np.random.Generator, design: ScreenDesign, factors: np.ndarray, batch: np.ndarray
) -> sparse.csr_array:
    p, shape = design.genes, (factors.shape[1], design.genes)
    loadings = rng.normal(0, 0.35, shape) * (0.12 / design.density) ** 0.5
    loadings *= rng.random(shape) < design.density
    base = rng.normal(0, 1.2, p) + rng.normal(0, 0.25, (design.batches, p))
    dispersion, best = rng.uniform(5, 30, p), rng.uniform(-1, 1, p)
    tunings = {
        "saturating": lambda drive: 2 * np.tanh(drive / 2),
        "peaked": lambda drive: 3 * np.exp(-0.5 * (1.5 * (drive - best)) ** 2),
        "narrow": lambda drive: 3 * np.exp(-0.5 * (3 * drive - best) ** 2),
        "switch": lambda drive: 3 * expit(10 * (drive - 0.6 * best)),
    }
    blocks = []
    for start in range(0, len(factors), _BLOCK):
        rows = slice(start, start + _BLOCK)
        rate = np.exp(base[batch[rows]] + tunings[design.tuning](factors[rows] @ loadings))
        depth = design.depth * rng.lognormal(0, 0.4, (len(rate), 1))
        mean = depth * rate / rate.sum(1, keepdims=True)
        drawn = rng.poisson(rng.gamma(dispersion, mean / dispersion))
        blocks.append(sparse.csr_array(drawn.astype(np.float32)))
    return sparse.vstack(blocks, format="csr")


def score(model, screen):
    """Compare a fit with the truth: the latents on the control, responders on guides that act."""
    covariates, control = pd.DataFrame({"batch": screen.batch}), screen.guide == CONTROL
    truth = screen.z[control]
    z = model.transform(screen.counts[control], covariates=covariates[control])
    graphs = screen.adjacency, model.adjacency_, model.edge_scores_
    found = metrics.evaluate(truth, z, *graphs, len(screen.adjacency))
    column = dict(zip(*metrics.match(truth, z), strict=True)) | {None: None}
    right = [model.targets_.get(guide) == column.get(j, -1) for guide, j in screen.targets.items()]
    idle = [guide for guide in model.environments_ if screen.targets[str(guide)] is None]
    chance = model.responded(screen.counts, screen.guide, covariates=covariates)
    acts = ~control & ~np.isin(screen.guide, idle) & np.isfinite(chance)
    pair = chance[acts & screen.responded], chance[acts & ~screen.responded]
    return {
        "mcc": found["mcc"],
        "shd": found["shd"],
        "latents": z.shape[1],
        "targets": float(np.mean(right)),
        "responders": metrics.area_under_curve(*pair) if pair[1].size else np.nan,
        "false_discoveries": float((model.effects_.q_value[idle] < 0.05).mean()),
        "verdict": model.diagnostics_.verdict,
        "model": model.diagnostics_.model,
    }


def fit(screen, seed):
    model = CausalRepresentation(control=CONTROL, normalize="counts", random_state=seed)
    return model.fit(screen.counts, screen.guide, covariates=pd.DataFrame({"batch": screen.batch}))
