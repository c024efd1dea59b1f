"""From the labels that a user asks about to interventions of the latent model, and its draws."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from crl_jax.data.environments import Label, as_label
from crl_jax.data.parts import Parts, split_label
from crl_jax.discover.extended import core, fitted_as
from crl_jax.discover.programmes import Responding
from crl_jax.support.arguments import check_number

if TYPE_CHECKING:
    from crl_jax.model.generative import Model

Asked = Sequence[Label] | Mapping[Label, float]
# In the control's variances, a squared shift below which an intervention shows no direction.
UNSHIFTED = 0.05
# Interventions are taken to cut where covariances show this share of the edges.
_SEEN_CUT = 0.25


class Treatment(NamedTuple):
    """Interventions that are applied at once, the strongest first. Arrays have a row for each.

    Attributes:
        numbers: In the latent model.
        shares: Of the rows that respond.
        hits: (some, d).
        amounts: The share of its full effect that its dose gives.
        seen: The label that was asked for, if it is a combination of the fit.
    """

    labels: list[Label]
    numbers: np.ndarray
    shares: np.ndarray
    hits: np.ndarray
    amounts: np.ndarray
    seen: Label | None = None

    def _taken(self, places: list[int]) -> "Treatment":
        arrays = self.numbers[places], self.shares[places], self.hits[places], self.amounts[places]
        return Treatment([self.labels[i] for i in places], *arrays)

    def only(self, i: int) -> "Treatment":
        """Return one of them by itself, or none if `i` is past the last."""
        return self._taken([i] * (i < len(self.labels)))

    def effective(self, model: "Model") -> "Treatment":
        """Leave out those whose latents a stronger one sets in every row."""
        sure = self.hits & (self.shares == 1)[:, None] & (self.amounts == 1)[:, None]
        free = self.hits & (sure.cumsum(0) == sure)
        kept = np.flatnonzero(free.any(1) | ~self.hits.any(1) | (not model.has_graph))
        return self._taken(kept.tolist())._replace(seen=self.seen)

    def holding(self, responds: np.ndarray) -> np.ndarray:
        """Return (some,): true where one `responds`, and sets a latent that no stronger sets."""
        hits = self.hits & responds[:, None]
        return (hits & (hits.cumsum(0) == 1)).any(1)

    def warn_of_shared_latents(self) -> None:
        for i, j in np.argwhere(np.triu(self.hits @ self.hits.T, 1)):
            stronger, weaker = self.labels[i], self.labels[j]
            warnings.warn(
                f"{stronger!r} and {weaker!r} act on the same latent. Each sets it, so their "
                f"effects are not added: the stronger, {stronger!r}, is assumed to hold there.",
                stacklevel=4,
            )


def _numbers(model: "Model", labels: list[Label], label: Label) -> list[int]:
    """Return the interventions of which `label` consists, as places in `labels`."""
    separator, controls = model.separator, model.controls
    if label not in labels and (label == model.labels[0] or label in controls):
        return []
    # A row may escape one part of a derived combination and not another.
    if label in labels and len(fitted_as(model.structure, e := labels.index(label)) or ()) < 2:
        return [e]
    parts = Parts.of(labels, separator, controls)
    alone = dict(zip(map(str, parts.names), parts.alone.tolist(), strict=True))
    for name in (names := split_label(label, separator, controls)):
        if str(name) not in alone or (len(names) == 1 and name not in parts.names):
            raise ValueError(f"Unknown intervention {name!r}. Choose from {labels[:29]}.")
        if alone[str(name)] < 0:
            raise ValueError(
                f"{name!r} was never seen alone, and its combinations do not show what it does by "
                "itself. Sample one of those, or add rows of it alone."
            )
    return [alone[str(name)] for name in names]


def _amount(model: "Model", label: Label, dose: Any) -> float:
    check_number(f"The dose of {label!r}", dose := int(dose) if isinstance(dose, bool) else dose)
    if dose not in (0, 1) and all(one.label != label for one in model.doses):
        raise ValueError(f"No curve of doses was fitted for {label!r}, so it takes only 0 or 1.")
    return float(model.amount(label, dose))


def treatment_of(model: "Model", interventions: Asked) -> Treatment:
    """Look the labels up. A combination that was not fitted stands for its parts.

    Args:
        interventions: A mapping gives each a dose.
    """
    if isinstance(interventions, str | int):
        raise ValueError(f"interventions must be a list, such as [{interventions!r}].")
    interventions = interventions if isinstance(interventions, Mapping) else list(interventions)
    labels, hits, shares = model.labels[1:], model.structure.target_matrix, model.shares
    strength = model.summary.effect if model.summary else np.zeros(len(labels))
    if (joined := model.combinations) and joined.hidden:
        labels, hits = labels + joined.hidden, np.vstack([hits, joined.hidden_hits])
        shares, strength = (
            np.append(part, np.ones(len(joined.hidden))) for part in (shares, strength)
        )
    asked = {
        e: _amount(model, labels[e], interventions[label])
        if isinstance(interventions, Mapping)
        else 1
        for label in interventions
        for e in _numbers(model, labels, as_label(label))
    }
    order = sorted(filter(asked.__getitem__, asked), key=lambda e: (-strength[e], e))
    amounts = np.array([asked[e] for e in order], float)
    found = Treatment(
        [labels[e] for e in order], np.array(order, int), shares[order], hits[order], amounts
    )
    whole = [own for own in interventions if split_label(own, model.separator, model.controls)[1:]]
    is_seen = (
        len(interventions) == len(whole) == 1 and whole[0] in model.labels and (amounts == 1).all()
    )
    return found._replace(seen=whole[0]) if is_seen else found


class _Sharing:
    """A generator whose first draw is given, so that several samples have the same noise."""

    def __init__(self, rng: Any, first: np.ndarray) -> None:
        self._rng, self._first = rng, [first.copy()]

    def standard_normal(self, shape: tuple[int, int]) -> np.ndarray:
        return self._first.pop() if self._first else self._rng.standard_normal(shape)


def _has_equations(model: "Model") -> bool:
    """Tell whether the graph that is claimed is the density's own, and not one from shifts."""
    edges = model.summary and model.summary.edges
    by_shifts = (edges and edges.hints is not None) or isinstance(
        core(model.structure).density, Responding
    )
    return model.has_graph and not by_shifts


def cut_edges(model: "Model") -> np.ndarray:
    """Return (d, d): the weights that an intervention on their effect takes away."""
    found, edges = model.structure, model.summary and model.summary.edges
    cuts = model.has_graph and model.arguments["intervention"] == "perfect"
    # Covariances show what is cut. Where they could show nothing, the user's word stands.
    if edges and not isinstance(core(found).density, Responding):
        cuts &= edges.by_covariances.sum() >= _SEEN_CUT * np.count_nonzero(found.adjacency)
    return found.adjacency * cuts


def draw_responders(
    model: "Model", rng: Any, n: int, treatment: Treatment, responds: np.ndarray
) -> np.ndarray:
    """Draw the representation (n, k) of rows in which the true ones of `responds` took hold."""
    found, sample = model.structure, model.structure.density.sample
    holds = treatment.holding(responds) if model.has_graph else responds & treatment.hits.any(1)
    numbers = treatment.numbers[holds].tolist()[::-1]
    if len(numbers) < 2 or (_has_equations(model) and all(fitted_as(found, e) for e in numbers)):
        return sample(rng, n, numbers)
    noise = rng.standard_normal((n, len(found.origin)))
    control, *each = (sample(_Sharing(rng, noise), n, own) for own in [[], *([e] for e in numbers)])
    moves = np.array(each) - control
    # Each is taken so many times that its latent ends where it would by itself.
    means, nodes = moves.mean(1), treatment.hits[holds].argmax(1)[::-1]
    own = (means * found.unmixing[nodes]).sum(1)
    passed = np.linalg.inv(np.eye(found.d) - cut_edges(model)) - np.eye(found.d)
    among = np.eye(len(nodes)) + passed[np.ix_(nodes, nodes)]
    extra = (np.linalg.solve(among.T, own) - own) * own / (own**2 + UNSHIFTED)
    return control + moves.sum(0) + extra @ means


def draw(model: "Model", rng: np.random.Generator, n: int, treatment: Treatment) -> np.ndarray:
    """Draw the representation (n, k). Each row may escape each of the interventions."""
    if (treatment.shares % 1 == 0).all():
        return draw_responders(model, rng, n, treatment, treatment.shares > 0)
    responds = rng.random((n, len(treatment.shares))) < treatment.shares
    patterns, which = np.unique(responds, axis=0, return_inverse=True)
    h = np.empty((n, model.architecture.latents))
    for index, pattern in enumerate(patterns):
        rows = which.ravel() == index
        h[rows] = draw_responders(model, rng, rows.sum(), treatment, pattern)
    return h
