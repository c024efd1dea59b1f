"""What `infer.fit` is asked for."""

from dataclasses import dataclass, fields

import flax.linen as nn

from crl_jax.config import Config
from crl_jax.methods.base import Hyper
from crl_jax.support.arguments import check_choice, check_integer
from crl_jax.train import check_optimizer

# The fields of `Config` that a pure fit of a table has a use for.
_USED = {
    *Hyper._fields[:5], "steps", "epochs", "batch_size", "hidden", "decoder_hidden", "optimizer",
    "validation_fraction", "edge_threshold", "max_repairs", "effort",
}  # fmt: skip


@dataclass(frozen=True)
class Spec:
    """It is static and hashable. Beyond `latents`, its fields are the estimator's arguments.

    Shapes and programs cannot follow the data under `jit`, so none of them is "auto".

    Attributes:
        latents: How many the interventions hit.
        encoder: "mlp", or a linen module from (rows, features) to (rows, any width).
        config: A field that a pure fit has no use for, such as `callback`, is refused.
    """

    latents: int
    n_context: int = 0
    intervention: str = "perfect"
    mechanisms: str = "linear"
    max_targets: int = 1
    normalize: str | None = None
    encoder: str | nn.Module = "mlp"
    n_restarts: int = 1
    config: Config = Config()  # noqa: RUF009

    def __post_init__(self) -> None:
        for name, low in (("latents", 1), ("n_context", 0), ("max_targets", 1), ("n_restarts", 1)):
            check_integer(name, getattr(self, name), low)
        check_choice("intervention", self.intervention, ("perfect", "imperfect"))
        check_choice("mechanisms", self.mechanisms, ("linear", "nonlinear"))
        check_choice("normalize", self.normalize, (None, "log"))
        if self.mechanisms == "nonlinear" and self.intervention != "perfect":
            raise ValueError("mechanisms='nonlinear' needs intervention='perfect'.")
        if not isinstance(self.encoder, nn.Module):
            check_choice("encoder", self.encoder, ("mlp",), "a linen module")
        if not isinstance(self.config, Config):
            raise ValueError(f"config must be a crl_jax.Config, not {type(self.config).__name__}.")
        for entry in fields(Config):
            if entry.name not in _USED and getattr(self.config, entry.name) != entry.default:
                raise ValueError(f"infer.fit has no use for Config's {entry.name}. Leave it out.")
        if self.config.optimizer is not None:
            check_optimizer(self.config.optimizer)

    @property
    def dimensions(self) -> int:
        return self.latents + self.n_context

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Refuse rows of this `shape`, if they cannot give what is asked for."""
        if len(shape) != 3 or shape[0] < 2:
            raise ValueError(
                f"x must be (environments, rows, features), with the control first, not {shape}."
            )
        environments, rows, features = shape
        if self.latents > (most := self.max_targets * (environments - 1)):
            raise ValueError(
                f"latents={self.latents}, but {environments - 1} interventions identify no more "
                f"than {most}. Count the others in n_context, or raise max_targets."
            )
        if self.dimensions > features:
            raise ValueError(f"{self.dimensions} latents cannot come from {features} features.")
        if rows < 30:
            raise ValueError(f"x has {rows} rows for each environment, and needs at least 30.")
