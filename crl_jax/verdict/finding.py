"""What a check is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from crl_jax.data.cleaning import Anomalies
from crl_jax.data.environments import Label
from crl_jax.verdict.evidence import Evidence, NoisyEvidence

OK, DOUBTFUL, FAILED = range(3)
Found = TypeVar("Found", Evidence, NoisyEvidence)


class Dispute(NamedTuple):
    """A "required" or "forbidden" edge that the data do not bear out. `known_edges` words `why`."""

    kind: str
    cause: object
    effect: object
    why: str


class ControlCheck(NamedTuple):
    """What the rows say of the control's labels.

    Attributes:
        unlike: The pooled labels that differ from the rest, and were taken out.
        divided: They may be the control, and the rest not.
        assumed: Nobody named the control.
        rivals: Then, the labels that agree with each other and not with it.
    """

    unlike: Sequence[Label] = ()
    divided: bool = False
    assumed: bool = False
    rivals: Sequence[Label] = ()


class ShiftCheck(NamedTuple):
    """What the features' mean shifts say of the graph.

    Attributes:
        why_not: Why they say nothing. It is None if they were read, and empty if not tried.
        decides: The graph and its weights are theirs.
        related: (d, d), true at each pair that they relate but cannot direct.
        dense: (d,), true for a latent that changes too many features to be read.
        common: How many features were left out, since many latents change them alike.
        settles: They would have added any edge that interventions leave uncut.
    """

    why_not: str | None = ""
    decides: bool = False
    related: np.ndarray | None = None
    dense: np.ndarray | None = None
    common: int = 0
    settles: bool = False


@dataclass(frozen=True)
class Case(Generic[Found]):
    """A finished fit, to be judged.

    Attributes:
        labels: Of the environments, the control first.
        finds_targets: The method can tell that an intervention does nothing.
        caveat: The recipe's.
        agreements: The MCC between the chosen restart and each other one.
        diverged: How many restarts did.
        leaks: Warnings about the input.
        confounded: Warnings about interventions that the covariates hide.
        aside: The rows of each group that is too small.
        names: Of the latents.
        hits: (interventions, d), if an intervention may have several targets.
        responding: (interventions,), the share of each one's rows that respond.
        pooled: The labels of the control.
        worth: (environments,), of a row, in independent ones.
        may_hide_a_fold: The model has escapers, or a context latent beside a latent that several
            interventions share. A latent that lost its sign can pass for either.
        edges: (d, d), true at each edge of the graph.
        context: How many latents there are that no intervention hits.
        guides: Each intervention's gene, and its agreement with that gene's other guides.
        lone: By latent, the one feature that is nearly all of its programme.
        confined: By label, a covariate, the levels where it acts, and those where it does not.
    """

    evidence: Found
    labels: Sequence[object]
    d: int
    identified: str
    intervention: str
    finds_targets: bool = True
    caveat: str | None = None
    agreements: Sequence[float] = ()
    diverged: int = 0
    leaks: Sequence[str] = ()
    confounded: Sequence[str] = ()
    aside: Mapping[str | int, int] = field(default_factory=dict)
    names: Sequence[str] = ()
    hits: np.ndarray | None = None
    disputes: Sequence[Dispute] = ()
    anomalies: Anomalies = field(default_factory=Anomalies)
    responding: np.ndarray | None = None
    pooled: Sequence[Label] = ()
    control: ControlCheck = ControlCheck()
    shifts: ShiftCheck = ShiftCheck()
    worth: np.ndarray | None = None
    control_rows: int | None = None
    may_hide_a_fold: bool = False
    edges: np.ndarray | None = None
    context: int = 0
    guides: tuple[Sequence[str], np.ndarray] | None = None
    lone: Mapping[int, str] = field(default_factory=dict)
    confined: Mapping[Label, tuple[str, tuple, tuple]] = field(default_factory=dict)

    def name(self, chosen: np.ndarray) -> str:
        """List a few of the `chosen`, a mask of the environments or of the interventions alone."""
        labels = self.labels[-len(chosen) :]
        return listed([labels[i] for i in np.flatnonzero(chosen).tolist()])


def listed(labels: Sequence[object]) -> str:
    more = f" and {len(labels) - 6} more" if len(labels) > 6 else ""
    return ", ".join(map(repr, labels[:6])) + more


@dataclass(frozen=True)
class Finding:
    """A grade, the reason to give for it, and the values to report by name.

    Attributes:
        last_resort: It counts only where no other check has a doubt, which would explain it.
        explains: It is too faint for a doubt, but is given as a cause where another check has one.
        claim: The first of `CLAIMS` that it bears on. It bears on all later ones too.
        no_graph: The graph is not identified, whatever the grade.
    """

    grade: int
    reason: str | None
    values: Mapping[str, float] = field(default_factory=dict)
    last_resort: bool = False
    claim: str = "latents"
    no_graph: bool = False
    explains: bool = False


def measured(
    name: str, value: float, bounds: tuple[float, float], reason: str, claim: str = "latents"
) -> Finding:
    """Grade `value` by the `bounds` past which it means doubt and failure."""
    worse = np.sign(bounds[1] - bounds[0])
    # Written so that a NaN counts as a failure.
    grade = sum(not worse * value <= worse * bound for bound in bounds)
    return Finding(grade, reason if grade else None, {name: value}, claim=claim)
