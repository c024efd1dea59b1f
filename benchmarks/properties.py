"""The suites of `benchmarks.accuracy` that score more than latents and edges."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations as pairs
from typing import Any

import jax
import numpy as np

from crl_jax import CausalRepresentation, metrics
from crl_jax.discover.graph import ancestors
from crl_jax.simulate import Design, Simulation, intervene, sample_latents
from experiments.launch import seeds
from experiments.results import Record, Results, cell
from experiments.runs import declared, fit_and_score, simulated


def _fit(design: Design, seed: int) -> tuple[CausalRepresentation, Simulation, Record]:
    data = simulated(design, seed)
    model = CausalRepresentation(intervention=declared(design), random_state=seed)
    return model, data, fit_and_score(model, *data.table(), data)


def _targets(seed: int) -> Record:
    model, data, record = _fit(Design(d=5, dim_x=20, targets=(0, 1, 2, 3, 4, 0, 1, -1, -1)), seed)
    column = dict(zip(*metrics.match(data.z_test, model.transform(data.x_test)), strict=True))
    expected = [column.get(t, -1) if t >= 0 else None for t in data.truth.targets.tolist()]
    return record | {"right": list(model.targets_.values()) == expected}


def targets(results: Results) -> Iterator[list[Any]]:
    runs = [results.get({"suite": "targets", "seed": s}, partial(_targets, s)) for s in seeds(10)]
    yield ["Seeds", "Targets right", "MCC", "Lowest MCC"]
    lowest = f"{min(run['mcc'] for run in runs):.3f}"
    yield [len(runs), sum(run["right"] for run in runs), cell(runs, "mcc"), lowest]


def _imperfect(seed: int) -> Record:
    model, data, record = _fit(Design(intervention="imperfect"), seed)
    # Latents are mixed with their ancestors here, so nodes are paired by their interventions.
    column = np.array([model.targets_[e + 1] for e in np.argsort(data.truth.targets)])
    edges, found = (
        np.asarray(data.truth.adjacency) != 0,
        model.adjacency_[np.ix_(column, column)] != 0,
    )
    true = ancestors(edges)
    return record | {
        "recovered": float(found[true].mean()),
        "contradicted": int((found.T & edges).sum()),
        "invented": int((found & ~true).sum()),
    }


def imperfect(results: Results) -> Iterator[list[Any]]:
    runs = [
        results.get({"suite": "imperfect", "seed": s}, partial(_imperfect, s)) for s in seeds(5)
    ]
    yield ["Seeds", "R²", "Ancestor pairs recovered", "Edges contradicted", "False ancestor pairs"]
    counts = (cell(runs, name, 1) for name in ("contradicted", "invented"))
    yield [len(runs), cell(runs, "r2"), cell(runs, "recovered"), *counts]


def _combinations(mixing: str, seed: int) -> Record:
    """Compare the mean shift of X under ten pairs of interventions with two predictions of it."""
    model, data, record = _fit(Design(mixing=mixing), seed)
    single, truth = np.asarray(data.x.mean(1)), data.truth
    control = model.sample(20_000, random_state=0).mean(0)
    total, errors = 0.0, np.zeros(2)
    chosen = np.random.default_rng(seed).permutation(list(pairs(range(1, 11), 2)))[:10]
    for index, (a, b) in enumerate(chosen.tolist()):
        node, second = truth.targets[b - 1], truth.scm(b)
        both = intervene(truth.scm(a), node, second.mean[node], second.variance[node])
        z = sample_latents(jax.random.key(index), both, 10_000)
        shift = np.asarray(data.mixing(z).mean(0)) - single[0]
        sampled = model.sample(20_000, [a, b], random_state=0).mean(0) - control
        guesses = np.array([sampled, single[a] + single[b] - 2 * single[0]])
        total, errors = total + (shift**2).sum(), errors + ((guesses - shift) ** 2).sum(1)
    return record | dict(zip(("sampled", "summed"), (1 - errors / total).tolist(), strict=True))


def combinations(results: Results) -> Iterator[list[Any]]:
    yield ["Mixing", "sample", "Sum of the single shifts"]
    for mixing in ("mlp", "waves"):
        settings = {"suite": "combinations", "mixing": mixing}
        runs = [
            results.get(settings | {"seed": s}, partial(_combinations, mixing, s)) for s in seeds(3)
        ]
        yield [mixing, cell(runs, "sampled"), cell(runs, "summed")]
