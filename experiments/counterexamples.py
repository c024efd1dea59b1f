"""Pairs of different models that give the same data in every environment.

The second model has the latents `z @ change` and the mixing `f(z' @ inv(change))`. The two give
the same X exactly when their Gaussians agree after that change of coordinates.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from crl_jax.metrics import mcc, shd
from crl_jax.simulate import Design
from crl_jax.simulate.truth import random_truth
from crl_jax.support.results import markdown
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results


class Model(NamedTuple):
    """An SCM per environment, in float64. Environment 0 is the control."""

    adjacency: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        effects = np.linalg.inv(np.eye(self.mean.shape[1]) - self.adjacency)
        mean = np.einsum("ei,eij->ej", self.mean, effects)
        return mean, np.einsum("eij,ei,eik->ejk", effects, self.variance, effects)


class Pair(NamedTuple):
    first: Model
    second: Model
    change: np.ndarray

    def gap(self) -> float:
        """The largest difference in any mean or covariance, in the second model's coordinates."""
        (mean, cov), (other_mean, other_cov) = self.first.moments(), self.second.moments()
        gaps = mean @ self.change - other_mean, self.change.T @ cov @ self.change - other_cov
        return float(max(np.abs(gap).max() for gap in gaps))


_truth = jax.jit(random_truth, static_argnums=1)


def _draw(seed: int, intervention: str) -> tuple[Model, np.ndarray]:
    truth = _truth(jax.random.key(seed), Design(d=5, degree=1.5, intervention=intervention))
    return Model(*(np.array(part, float) for part in truth.scms[:3])), np.array(truth.targets)


def _restated(first: Model, change: np.ndarray) -> Pair:
    """Keep every noise term, and rewrite the equations for the latents `z @ change`."""
    eye = np.eye(len(change))
    adjacency = eye - np.linalg.inv(change) @ (eye - first.adjacency)
    return Pair(first, first._replace(adjacency=adjacency.round(12)), change)


def untouched_nodes(seed: int) -> Pair:
    """Add two causes on which nobody intervenes, and rotate them into each other."""
    base, targets = _draw(seed, "perfect")
    adjacency = np.pad(base.adjacency, ((0, 0), (0, 2), (0, 2)))
    adjacency[:, 5, 0] = adjacency[:, 6, 1] = 0.8
    adjacency[1 + np.arange(5), :, targets] = 0
    extra = ((0, 0), (0, 2))
    first = Model(
        adjacency, np.pad(base.mean, extra), np.pad(base.variance, extra, constant_values=1)
    )
    change = np.eye(7)
    change[5:, 5:] = np.array([[1, 1], [-1, 1]]) / 2**0.5
    return Pair(first, first._replace(adjacency=change.T @ adjacency @ change), change)


def imperfect_interventions(seed: int) -> Pair:
    """Make each intervention perfect: take from its node what the parents still give it."""
    first, targets = _draw(seed, "imperfect")
    change = np.eye(5)
    change[:, targets] -= first.adjacency[1 + np.arange(5), :, targets].T
    return _restated(first, change)


def pure_shifts(seed: int) -> Pair:
    """Reverse every edge."""
    first, _ = _draw(seed, "shift")
    mechanism = np.eye(5) - first.adjacency[0]
    return _restated(first, mechanism @ np.linalg.inv(mechanism.T))


def shared_features(seed: int) -> Pair:
    """Drop every edge, and let each latent act directly on the features of its former effects."""
    first, _ = _draw(seed, "uncut")
    return _restated(first, np.eye(5) - first.adjacency[0])


CASES: list[Callable[[int], Pair]] = [
    untouched_nodes, imperfect_interventions, pure_shifts, shared_features,
]  # fmt: skip


def main() -> None:
    results, rows = Results(FLAGS.out), []
    for case in CASES:
        for seed in seeds():
            pair = case(seed)
            mean, cov = pair.first.moments()
            z = np.random.default_rng(seed).multivariate_normal(mean[0], cov[0], 100_000)
            found = {
                "gap": pair.gap(),
                "mcc": mcc(z, z @ pair.change),
                "shd": shd(pair.first.adjacency[0], pair.second.adjacency[0]),
            }
            results.get({"case": case.__name__, "seed": seed}, found.copy)
            rows.append(
                [case.__name__, seed, f"{found['gap']:.0e}", f"{found['mcc']:.3f}", found["shd"]]
            )
    print(
        markdown(["case", "seed", "gap in the data's moments", "MCC between", "SHD between"], rows)
    )


if __name__ == "__main__":
    launch(main)
