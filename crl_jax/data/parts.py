"""Labels that join several interventions, such as "A+B"."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from crl_jax.data.environments import Label


def split_label(label: Label, separator: str | None, controls: Collection[Label]) -> list[Label]:
    """Return the distinct interventions in a label. A control among them adds nothing."""
    if separator is None or not isinstance(label, str):
        return [label]
    names = dict.fromkeys(name.strip() for name in label.split(separator))
    return [name for name in names if name and name not in controls] or [label]


class Parts(NamedTuple):
    """The interventions of which the labels consist.

    Attributes:
        members: (labels, parts), true where a label holds a part.
    """

    names: list[Label]
    members: np.ndarray

    @classmethod
    def of(
        cls, labels: Sequence[Label], separator: str | None, controls: Collection[Label]
    ) -> "Parts":
        # The numbered columns of a table are text in its combinations.
        whole = {str(label): label for label in labels}
        split = [
            [whole.get(str(n), n) for n in split_label(one, separator, controls)] for one in labels
        ]
        places = {name: p for p, name in enumerate(dict.fromkeys(chain(*split)))}
        members = np.zeros((len(labels), len(places)), bool)
        for row, own in zip(members, split, strict=True):
            row[[places[name] for name in own]] = True
        return cls(list(places), members)

    @property
    def combined(self) -> np.ndarray:
        """(labels,): true for one of several parts."""
        return self.members.sum(1) > 1

    @property
    def alone(self) -> np.ndarray:
        """(parts,): the first label that holds nothing else, or -1."""
        own = self.members & ~self.combined[:, None]
        return np.where(own.any(0), own.argmax(0), -1)

    @property
    def derived(self) -> np.ndarray:
        """(labels,): true for a combination whose parts were all seen alone."""
        return self.combined & ~self.members[:, self.alone < 0].any(1)

    def own_hits(self, hits: np.ndarray) -> np.ndarray:
        """Return each part's nodes (parts, k), given each label's (labels, k).

        Those are the nodes that all its labels hit, less those of any part that it never lacks.
        """
        common = ~(self.members.T @ ~hits)
        follows = ~(self.members.T @ ~self.members) & ~np.eye(len(self.names), dtype=bool)
        return common & ~(follows @ common)
