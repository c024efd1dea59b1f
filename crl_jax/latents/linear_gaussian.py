"""The paper's model: a linear Gaussian SCM, of which each intervention changes one equation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from crl_jax.discover.align import align_noise
from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.reading import Reading
from crl_jax.discover.stability import stability_of_given_edges, stability_of_tested_edges
from crl_jax.discover.structure import Read, Structure


@dataclass(frozen=True)
class LinearGaussian:
    """A `Latents`. Every read-out estimates these equations, so it keeps those of `structure`."""

    structure: Structure

    @classmethod
    def fit(cls, reading: Reading, read: Read) -> Self:
        return cls(read(reading).standardised(reading.groups[0]))

    def refit(self, reading: Reading, read: Read) -> Self:
        structure = self.structure
        if structure.given:
            return replace(self, structure=read(reading))
        white, targets = reading.moments.whitened(), structure.targets
        guess = reading.whitened(structure.mechanisms.noise[: structure.d])
        found = Mechanisms.estimate(white, align_noise(white, targets, [guess]), targets)
        mechanisms = found.unwhitened(reading.whitener, reading.moments.mean[0])
        return replace(self, structure=replace(structure, mechanisms=mechanisms))

    def stability(self, reading: Reading, read: Read, seed: int) -> np.ndarray:
        if self.structure.identified == "span":
            return np.zeros_like(self.structure.adjacency)
        if self.structure.given:
            return stability_of_given_edges(self.structure, reading, read, seed)
        return stability_of_tested_edges(self.structure, reading.groups, seed)

    def with_structure(self, structure: Structure) -> Self:
        return replace(self, structure=structure)

    def explain(self, h: np.ndarray, environment: int) -> tuple[np.ndarray, np.ndarray]:
        applied = [environment - 1] if environment else []
        noise, offset = self.structure.mechanisms.equations(applied)
        return self.structure.nodes(h), h @ noise.T - offset

    def log_odds(self, h: np.ndarray) -> np.ndarray:
        return self.structure.mechanisms.log_odds(h)

    def own_log_odds(self, h: np.ndarray, interventions: np.ndarray) -> np.ndarray:
        return self.structure.mechanisms.log_odds(h, interventions)

    def sample(self, rng: np.random.Generator, n: int, interventions: Sequence[int]) -> np.ndarray:
        return self.structure.mechanisms.sample(rng, n, interventions)

    def record(self) -> dict[str, Any]:
        found = self.structure
        crosstalk, mechanisms = found.crosstalk, found.mechanisms
        return {
            "targets": found.targets,
            "coordinates": {
                "origin": found.origin,
                "unmixing": found.unmixing,
                "loadings": found.loadings,
            },
            "crosstalk": {
                "blurred": crosstalk.blurred,
                "weights": crosstalk.weights,
                "bias": crosstalk.bias,
                "correction": crosstalk.correction,
            },
            "graph": {
                "weights": found.adjacency,
                "scores": found.scores,
                "thresholds": found.thresholds,
                "order": found.order,
                "identified": found.identified,
            },
            "control": {"noise": mechanisms.noise, "offset": mechanisms.offset},
            "intervened": {"noise": mechanisms.new_noise, "offset": mechanisms.new_offset},
        } | ({} if found.hits is None else {"hits": found.hits})

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        axes, leak, graph = record["coordinates"], record["crosstalk"], record["graph"]
        old, new, targets = record["control"], record["intervened"], record["targets"]
        structure = Structure(
            origin=axes["origin"],
            unmixing=axes["unmixing"],
            loadings=axes["loadings"],
            crosstalk=Crosstalk(leak["blurred"], leak["weights"], leak["bias"], leak["correction"]),
            targets=targets,
            adjacency=graph["weights"],
            scores=graph["scores"],
            thresholds=graph["thresholds"],
            order=graph["order"],
            identified=graph["identified"],
            mechanisms=Mechanisms(
                old["noise"], old["offset"], targets, new["noise"], new["offset"]
            ),
            hits=record.get("hits"),
        )
        return cls(structure)
