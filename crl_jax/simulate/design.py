"""What to simulate. Every trouble is a field, and they compose."""

from dataclasses import dataclass

from crl_jax.simulate.curves import CURVES
from crl_jax.simulate.laws import LAWS
from crl_jax.simulate.mixing import FOLDS, KINDS, Mixing
from crl_jax.support.arguments import check_choice, check_integer, check_number, check_range

# The share of its parents' weights that a target keeps, by the kind of intervention.
PARENT_SCALE = {
    "perfect": 0.0,
    "soft": 0.5,
    "imperfect": 0.5,
    "uncut": 1.0,
    "shift": 1.0,
    "do": 0.0,
}
_SHARES = (
    "escape", "imbalance", "confounding", "heteroscedasticity", "autocorrelation", "sentinels",
    "outliers", "duplicates",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Design:
    """What to simulate. The defaults are the paper's setting.

    Attributes:
        d: Causal latents.
        dim_x: Features.
        n: Rows per environment.
        mixing: A kind of `random_mixing`. Or a JAX function `f(z)` from (rows, d + n_context) to
            (rows, dim_x); as `f(key, z)` it can differ from key to key.
        intervention: "perfect" cuts the target from its parents, "soft" or "imperfect" halves their
            weights, "uncut" keeps them whole, "shift" moves the mean and nothing else, and "do"
            holds it at a constant. A tuple of kinds is dealt out in the order of `targets`.
        noise: Observation noise, in units of each feature's standard deviation in the control.
        degree: Expected edges per node.
        weight: Range of the edges' absolute weights.
        variance: Range of the nodes' noise variances.
        new_variance: Range of an intervened node's noise variance.
        shift: Range of an intervened node's absolute mean.
        targets: The node of each intervention, a tuple of its nodes, or -1 for one that does
            nothing. None is one intervention per node. Either way they are shuffled.
        n_context: Further standard normal latents that no intervention touches.
        n_test: Fresh control rows for the metrics.
        curves: "none" for linear mechanisms, "additive" for a curve on each edge, or "mlp" for a
            small network of all of a node's parents.
        noise_law: Of every node's noise: "gaussian", "skewed", "laplace", "student", "uniform" or
            "exponential".
        hits: Above 1, targets are random sets of up to so many nodes. A fifth hold only one.
        n_sets: How many of those sets. None is 2 d.
        guides: Interventions on each target or set, with shifts of their own.
        idle: Further interventions, which do nothing.
        escape: The share of an intervention's rows that are drawn as controls.
        n_control: The control's rows. None is `n`.
        imbalance: Each intervention loses a share of its rows, uniform from 0 to this.
        batches: Each adds offsets to the features. Every environment has its own mix of them.
        depth: Makes the features counts, with this median total. The mixing gives log rates.
        signal: Of counts: the root mean square change of the log rates in the control.
        density: The share of the mixing's loadings that are not 0.
        gain: Multiplies the latents before the mixing, so more of it bends them more.
        condition: The condition number of a linear map between the latents and the mixing.
        feedback: The absolute weight of an edge from a node back to an ancestor. It is lowered
            where the loop's gain could pass 0.8. Rows are equilibria.
        confounding: The correlation of every node's noise with one hidden cause. An intervention
            cuts it as it does a parent.
        unhit: Of the `d` latents, those that no intervention hits.
        fold: "abs" or "square": the mixing sees only that of the first latent, whose sign is lost.
        heteroscedasticity: A noise term is multiplied by 1 + this * tanh(what its parents give).
        autocorrelation: Of the noise terms and the context, from each row to the next.
        sentinels: The share of rows that hold -9999 throughout.
        outliers: The share of values that are off by 30 to 3,000 standard deviations.
        duplicates: The share of each intervention's rows that are copies of its others.
    """

    d: int = 10
    dim_x: int = 100
    n: int = 10_000
    mixing: str | Mixing = "mlp"
    intervention: str | tuple[str, ...] = "perfect"
    noise: float = 0.0
    degree: float = 2.0
    weight: tuple[float, float] = (0.25, 1.0)
    variance: tuple[float, float] = (1.0, 2.0)
    new_variance: tuple[float, float] = (1.0, 2.0)
    shift: tuple[float, float] = (1.0, 2.0)
    targets: tuple[int | tuple[int, ...], ...] | None = None
    n_context: int = 0
    n_test: int = 5_000
    curves: str = "none"
    noise_law: str = "gaussian"
    hits: int = 1
    n_sets: int | None = None
    guides: int = 1
    idle: int = 0
    escape: float = 0.0
    n_control: int | None = None
    imbalance: float = 0.0
    batches: int = 1
    depth: float | None = None
    signal: float = 0.45
    density: float = 1.0
    gain: float = 1.0
    condition: float = 1.0
    feedback: float = 0.0
    confounding: float = 0.0
    unhit: int = 0
    fold: str = "none"
    heteroscedasticity: float = 0.0
    autocorrelation: float = 0.0
    sentinels: float = 0.0
    outliers: float = 0.0
    duplicates: float = 0.0

    def __post_init__(self) -> None:
        for name in ("d", "n", "n_test", "guides", "batches"):
            check_integer(name, getattr(self, name), 1)
        for name in ("n_context", "idle"):
            check_integer(name, getattr(self, name), 0)
        if self.n_control is not None:
            check_integer("n_control", self.n_control, 1)
        for name in ("noise", "degree", "feedback", *_SHARES):
            check_number(name, getattr(self, name))
            if name in _SHARES and getattr(self, name) >= 1:
                raise ValueError(f"{name} must be below 1, not {getattr(self, name)!r}.")
        for name in ("weight", "variance", "new_variance", "shift"):
            check_range(name, getattr(self, name), positive=name.endswith("variance"))
        check_choice("curves", self.curves, ("none", *CURVES))
        check_choice("noise_law", self.noise_law, tuple(LAWS))
        if self.feedback and (self.d < 2 or self.curves == "mlp"):
            raise ValueError("feedback needs two latents, and curves other than 'mlp'.")
        self._check_interventions()
        self._check_features()

    def _check_interventions(self) -> None:
        for entry in self.targets or ():
            for target in entry if isinstance(entry, tuple) else (entry,):
                check_integer("each target", target, -1, self.d - 1)
        check_integer("unhit", self.unhit, 0, self.d - 1)
        check_integer("hits", self.hits, 1, self.d - self.unhit)
        if self.targets is not None and (self.hits > 1 or self.unhit):
            name = "hits draws the targets at random" if self.hits > 1 else "unhit sets the targets"
            raise ValueError(f"{name}, so give it or targets, not both.")
        if self.n_sets is not None:
            check_integer("n_sets", self.n_sets, 1)
            if self.hits == 1:
                raise ValueError("n_sets counts random sets of targets, so it needs hits above 1.")
        for kind in self.kinds:
            check_choice("intervention", kind, tuple(PARENT_SCALE))
        most = self.interventions - self.idle
        if not 0 < len(self.kinds) <= most:
            raise ValueError(f"intervention needs from 1 to {most} kinds, not {len(self.kinds)}.")

    def _check_features(self) -> None:
        check_integer("dim_x", self.dim_x, self.d + self.n_context)
        if not callable(self.mixing):
            check_choice("mixing", self.mixing, KINDS, otherwise="a function")
        check_choice("fold", self.fold, tuple(FOLDS))
        for name in ("signal", "density", "gain", "condition"):
            check_number(name, getattr(self, name), positive=True)
        if self.density > 1 or self.condition < 1:
            raise ValueError("density must be at most 1, and condition at least 1.")
        if self.density < 1 and (callable(self.mixing) or self.mixing == "mlp"):
            raise ValueError("density needs a mixing with one layer of loadings, such as 'linear'.")
        if self.condition > 1 and self.d + self.n_context == 1:
            raise ValueError("condition needs two latents.")
        if self.depth is None and self.signal != Design.signal:
            raise ValueError("signal describes counts, so it needs depth.")
        if self.depth is not None:
            check_number("depth", self.depth, positive=True)
            if self.sentinels or self.outliers:
                raise ValueError(
                    "Counts cannot be negative, so they take no sentinels or outliers."
                )

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of intervention that are dealt out."""
        return self.intervention if isinstance(self.intervention, tuple) else (self.intervention,)

    @property
    def sets(self) -> int:
        """How many targets, or sets of them, are listed."""
        hit = self.d - self.unhit
        return self.n_sets or 2 * hit if self.hits > 1 else len(self.targets or range(hit))

    @property
    def interventions(self) -> int:
        """How many there are, with the idle ones."""
        return self.sets * self.guides + self.idle

    @property
    def groups(self) -> int:
        """The groups of `n` rows: one per environment, then more for a large control."""
        return self.interventions + -(-(self.n_control or self.n) // self.n)
