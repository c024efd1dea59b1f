"""One choice of the estimator's arguments, in the plain values that flags and results hold."""

from dataclasses import dataclass, field, replace
from typing import Any

import flax.linen as nn

from crl_jax import CausalRepresentation, Config, __version__
from crl_jax.fitting.batching import CPU_BYTES
from crl_jax.fitting.prepare import check_arguments, check_suitability, check_width
from crl_jax.recipes import Recipe, find_recipe
from crl_jax.support.own_code import resolve
from crl_jax.support.results import Record
from experiments.results import IMPLIED

_NOT_RESULTS = ("checkpoint_dir", "progress")
# The estimator's name for each. The design has an `n_context` and an `intervention` of its own.
ARGUMENTS = {name: name.removeprefix("fit_") for name in IMPLIED}


def recipe_of(method: Any) -> Recipe:
    return find_recipe(resolve(method))


@dataclass(frozen=True)
class Fit:
    """`arguments` has those of `ARGUMENTS` that are set. Own code stands by its flag's text."""

    method: str = "hybrid"
    config: Config = field(default_factory=Config)
    arguments: dict[str, Any] = field(default_factory=dict)

    def with_own_weights_only(self) -> "Fit":
        """Drop the weights that belong to other methods of the same experiment."""
        own = recipe_of(self.method).weights
        weights = {name: v for name, v in (self.config.weights or {}).items() if name in own}
        return replace(self, config=replace(self.config, weights=weights or None))

    def estimator(self, seed: int, **declared: Any) -> CausalRepresentation:
        """`declared` is what a user who ran the experiment would declare."""
        given = {ARGUMENTS[name]: v for name, v in self.arguments.items() if v != IMPLIED[name]}
        given = declared | given
        encoder = resolve(given.get("encoder", "auto"))
        if isinstance(encoder, type) and issubclass(encoder, nn.Module):
            try:
                encoder = encoder()
            except TypeError as error:
                raise ValueError(
                    f"Name an instance of the encoder, not its class: {error}"
                ) from None
        given |= {"method": resolve(self.method), "encoder": encoder, "config": self.config}
        return CausalRepresentation(**given, random_state=seed)

    def check(self, interventions: int, features: int | None) -> None:
        """Raise now what the estimator would raise at this fit's turn. None stands for images."""
        arguments = self.estimator(0).get_params(deep=False)
        check_arguments(arguments)
        check_suitability(arguments, features is None, interventions)
        if features is not None:
            check_width(arguments, features, interventions)

    def settings(self, seed: int) -> Record:
        config = {name: v for name, v in self.config.plain().items() if name not in _NOT_RESULTS}
        # Stored results without weights have no such key, and the others name a CPU's limit.
        if not config["weights"]:
            del config["weights"]
        config["device_bytes"] = config["device_bytes"] or CPU_BYTES
        ours = {"method": self.method, "seed": seed, "config": config, "crl_jax": __version__}
        return IMPLIED | self.arguments | ours
