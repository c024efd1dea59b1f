"""The verdict, as the user gets it."""

from dataclasses import dataclass, field

# Each rests on those before it.
CLAIMS = ("effects", "targets", "latents", "graph")


@dataclass(frozen=True)
class Diagnostics:
    """Whether to trust a fit, given the declared kind of intervention.

    Attributes:
        verdict: "ok", "doubtful" or "failed". It is "ok" only if every claim is.
        reasons: Sentences that say why, and what to do.
        identified: What this fit can tell: "graph", "order" or "span".
        intervention: The assumption that the verdict rests on.
        checks: The measured values behind it, by name.
        claims: A verdict for each of "effects", "targets", "latents" and "graph".
        reliability: By latent's name, its correlation with what it would be without measurement
            noise. It is empty where that was not measured.
        set_aside: By label, the rows of each group that was too small to be fitted.
        model: Which model was chosen for the data, and why.
        outliers: The first 1,000 that were set aside, each a row and a column counted from 0. The
            column is None for a whole row.
    """

    verdict: str
    reasons: list[str]
    identified: str
    intervention: str
    checks: dict[str, float] = field(default_factory=dict)
    claims: dict[str, str] = field(default_factory=dict)
    reliability: dict[str, float] = field(default_factory=dict)
    set_aside: dict[str | int, int] = field(default_factory=dict)
    model: str = ""
    outliers: list[tuple[int, int | None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.claims:
            # A model of format 1 has one verdict for everything.
            graph = "failed" if self.identified == "span" else self.verdict
            object.__setattr__(
                self, "claims", dict.fromkeys(CLAIMS, self.verdict) | {"graph": graph}
            )

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(vars(Diagnostics(**state)))  # type: ignore[arg-type]
