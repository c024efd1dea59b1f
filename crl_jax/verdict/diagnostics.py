"""The verdict, as the user gets it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Diagnostics:
    """Whether to trust a fit, given the declared kind of intervention.

    Attributes:
        verdict: "ok", "doubtful" or "failed".
        reasons: Sentences that say why, and what to do.
        identified: What this design can tell: "graph", "order" or "span".
        intervention: The assumption that the verdict rests on.
        checks: The measured values behind it, by name.
    """

    verdict: str
    reasons: list[str]
    identified: str
    intervention: str
    checks: dict[str, float] = field(default_factory=dict)
