"""What the pipeline asks of a method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from keyword import iskeyword
from typing import Any, Literal, Self

from crl_jax.config import SETTINGS
from crl_jax.discover.structure import Read
from crl_jax.infer.plan import Plan, Problem
from crl_jax.recipes.architecture import Architecture
from crl_jax.recipes.extra_term import BuildWithTerm, Term
from crl_jax.recipes.keypoint_start import keypoint_start
from crl_jax.recipes.start import Adjust, Start
from crl_jax.support.arguments import check_choice, check_number


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A way to fit the model. Pass one as `method`, or derive one with `dataclasses.replace`.

    Attributes:
        name: For messages and the model file.
        plan: From a `Problem` to defaults for fields of `Config`: at least `steps`, `batch_size`
            and `learning_rate`. A loss weight that it leaves out is `Config`'s default, or 0.
        build: From an `Architecture` to a `Method` that also has `encode(params, x)`, from
            (rows, ...) to (rows, latents). With `decode(params, h)` it can generate rows.
        read: From a `Reading` to what `read_structure` or `given_structure` returns.
        start: From a `Start` to a function that adjusts freshly drawn parameters.
        repair: From the first attempt's plan and a repair's number to that repair's plan. Without
            it, a bad optimum is only reported.
        weights: The defaults of its own loss weights. Each is an attribute of the loss's `hyper`,
            and can be set in `Config.weights`.
        sizing: "search" finds the targets and the context latents, and needs a `read` that can.
            "interventions" has one latent for each. "given" has `n_latents`, by default as many.
        held_out: The share of rows to hold out, unless `Config` gives one.
        trains: If not, `start` gives the final parameters of a linear map of a table.
        own_log_odds: The estimator's `log_odds` are the method's `log_odds(params, h)`, and not
            those of the latent model.
        caveat: A reason why its fits are never `ok`.
        yields_to_factors: Of a table that is largely noise, its networks get the factors. For the
            built-in recipe, a linear map of those is tried first.
        widens: Its representation is read under wider models, where the paper's fails. The
            built-in recipe's networks are also trained on under them.
    """

    name: str
    plan: Callable[[Problem], Mapping[str, Any]]
    build: Callable[[Architecture], Any]
    read: Read
    start: Callable[[Start], Adjust] = keypoint_start
    repair: Callable[[Plan, int], Plan] | None = None
    weights: Mapping[str, float] = field(default_factory=dict, hash=False)
    sizing: Literal["search", "interventions", "given"] = "search"
    held_out: float = 0.1
    trains: bool = True
    own_log_odds: bool = False
    caveat: str | None = None
    yields_to_factors: bool = False
    widens: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            raise ValueError(f"A recipe's name must be text, not {self.name!r}.")
        for part in ("plan", "build", "read", "start"):
            if not callable(getattr(self, part)):
                raise ValueError(f"A recipe's {part} must be a function.")
        check_choice("sizing", self.sizing, ("search", "interventions", "given"))
        if not 0 < self.held_out <= 0.5:
            raise ValueError("held_out must be above 0 and at most 0.5.")
        for name, value in self.weights.items():
            if not name.isidentifier() or iskeyword(name) or name[0] == "_" or name in SETTINGS:
                raise ValueError(
                    f"{name!r} cannot name a weight. Choose a Python name that Config lacks."
                )
            check_number(name, value)

    @property
    def searches(self) -> bool:
        return self.sizing == "search"

    def with_term(self, weight: str, term: Term, default: float) -> Self:
        """Return this recipe with `term(method, params, key, batch)` added to its loss.

        Args:
            weight: The name of the term's weight, which can be set and swept like any other.
            term: Returns a scalar for `batch` (environments, rows, ...).
        """
        if not self.trains:
            raise ValueError(f"The recipe {self.name!r} trains nothing, so it has no loss.")
        if weight in self.weights:
            raise ValueError(f"The recipe {self.name!r} has a weight {weight!r} already.")
        return replace(
            self,
            name=f"{self.name}+{weight}",
            build=BuildWithTerm(self.build, weight, term),
            weights={**self.weights, weight: default},
        )

    def __repr__(self) -> str:
        return f"Recipe(name={self.name!r})"

    def __deepcopy__(self, memo: Any) -> Self:
        # scikit-learn's `clone` copies arguments, and a copy would compile everything again.
        return self
