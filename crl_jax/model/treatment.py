"""From the labels that a user asks to sample under to the interventions of the latent model."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from crl_jax.data.environments import Label, as_label, control_labels
from crl_jax.data.parts import Parts, split_label
from crl_jax.discover.combined import Combined

if TYPE_CHECKING:
    from crl_jax.model.generative import Model


class Treatment(NamedTuple):
    """Interventions that are applied at once.

    Attributes:
        numbers: In the latent model, the weakest first.
        shares: (numbers,), of the rows that respond to each.
        overridden: Pairs of labels that share a latent, the one that holds first.
    """

    numbers: list[int]
    shares: np.ndarray
    overridden: list[tuple[Label, Label]]

    def warn(self) -> None:
        for stronger, weaker in self.overridden:
            warnings.warn(
                f"{stronger!r} and {weaker!r} act on the same latent. Each sets it, so their "
                f"effects are not added: the stronger, {stronger!r}, is assumed to hold there.",
                stacklevel=4,
            )


def _numbers(model: "Model", labels: list[Label], label: Label) -> list[int]:
    """Return the interventions of which `label` consists, as places in `labels`."""
    separator, controls = (
        model.arguments.get("separator"),
        control_labels(model.arguments["control"]),
    )
    if label == model.labels[0] or label in controls:
        return []
    if label in labels:
        e, density = labels.index(label), model.structure.density
        # A row may escape one part of a derived combination and not another.
        if not (isinstance(density, Combined) and density.members[e].sum() > 1):
            return [e]
    parts = Parts.of(labels, separator, controls)
    alone = {name: int(e) for name, e in zip(parts.names, parts.alone, strict=True) if e >= 0}
    for name in (names := split_label(label, separator, controls)):
        if name in parts.names and name not in alone:
            raise ValueError(
                f"{name!r} was never seen alone, and its combinations do not show what it does by "
                "itself. Sample one of those, or add rows of it alone."
            )
        if name not in alone:
            raise ValueError(f"Unknown intervention {name!r}. Choose from {labels[:29]}.")
    return [alone[name] for name in names]


def treatment_of(model: "Model", interventions: Sequence[Label]) -> Treatment:
    """Look the labels up. A combination that was not fitted stands for its parts."""
    labels, hits, shares = model.labels[1:], model.structure.target_matrix, model.shares
    strength = model.summary.effect if model.summary else np.zeros(len(labels))
    if (found := model.combinations) and found.hidden:
        labels, hits = labels + found.hidden, np.vstack([hits, found.hidden_hits])
        shares, strength = (
            np.append(part, np.ones(len(found.hidden))) for part in (shares, strength)
        )
    asked = [e for label in interventions for e in _numbers(model, labels, as_label(label))]
    kept, overridden = list[int](), []
    for e in sorted(dict.fromkeys(asked), key=lambda e: -strength[e]):
        overridden += [
            (labels[other], labels[e]) for other in kept if (hits[other] & hits[e]).any()
        ]
        if (hits[e] & ~hits[kept].any(0)).any():
            kept.append(e)
    # The order matters only where latents are shared, and is otherwise the user's.
    kept = kept[::-1] if overridden else sorted(kept, key=asked.index)
    return Treatment(kept, shares[kept], overridden)
