"""The user's settings. What they leave open comes from the recipe's plan."""

import json
import os
import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import optax

from crl_jax.methods.base import Hyper
from crl_jax.support.arguments import check_choice, check_integer, check_number, check_setting

# Stands in a file for an optimiser that has no name in optax.
OWN_OPTIMIZER = "own"
_OF_TRAINING = (
    "steps", "epochs", "batch_size", "hidden", "decoder_hidden", *Hyper._fields[:5], "optimizer",
    "effort",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that is not an argument of the estimator. None picks a default from the data.

    Attributes:
        effort: Times the usual work of a training. It buys steps, then larger batches and widths.
        steps: Optimiser steps. By default the hybrid stops when held-out rows stop gaining.
        epochs: Passes over the training rows, instead of `steps`.
        batch_size: Rows per step, shared equally between the environments.
        hidden: Width of the encoder. For the keypoint encoder, its number of keypoints.
        decoder_hidden: Width of the decoder.
        learning_rate: At its peak.
        weight_decay: Decoupled, as in AdamW, on the networks' kernels. The decoder gets a quarter.
        optimizer: In place of Adam, a function from the learning rate to an optax transformation,
            such as `optax.sgd`, or its name in optax. It is given the scheduled rate and the
            clipped gradient, and `weight_decay` is added to its update.
        contrast_weight: Of the cross-entropy.
        reconstruction_weight: Of the decoder's mean squared error.
        likelihood_weight: Of the hybrid's Gaussian likelihood, or of the VAE's KL term.
        acyclicity_weight: Of NOTEARS, in the contrastive method.
        sparsity_weight: Of the absolute edge weights, in the contrastive method.
        centering_weight: Of the squared mean latent of the control, in the contrastive method.
        weights: Of a recipe's own loss terms, by name.
        validation_fraction: Of each environment's rows, held out from training.
        edge_threshold: The edge score above which an edge is kept.
        max_repairs: How often the hybrid may train again when held-out checks find a bad optimum.
            Past 3, each also raises the limit on all of a fit's training.
        refine: Fit the hybrid's latents again under the order, then under the graph.
        image_size: Images are averaged down until no side is longer than this.
        device_bytes: Data larger than this is streamed to the device in windows. By default it is
            1 GiB on a CPU, and half of the accelerators' memory or a quarter of the host's.
        checkpoint_dir: Training is saved here, and a fit with the same data, settings and
            `random_state` goes on from it.
        progress: Show a progress bar. None shows one on a terminal.
        callback: Is called as `callback(step, values)` after each block of steps. `step` counts
            through all of a fit's trainings. `values` has a number for each name of `history_`,
            and the number of the `training`. No file or pickle holds it.
    """

    effort: float | None = None
    steps: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    hidden: int | None = None
    decoder_hidden: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    optimizer: Callable[[Any], optax.GradientTransformation] | str | None = None
    contrast_weight: float | None = None
    reconstruction_weight: float | None = None
    likelihood_weight: float | None = None
    acyclicity_weight: float = 1e-5
    sparsity_weight: float = 1e-4
    centering_weight: float = 0.1
    weights: Mapping[str, float] | None = field(default=None, hash=False)
    validation_fraction: float | None = None
    edge_threshold: float | None = None
    max_repairs: int = 3
    refine: bool = True
    image_size: int = 32
    device_bytes: int | None = None
    checkpoint_dir: str | os.PathLike[str] | None = None
    progress: bool | None = None
    callback: Callable[[int, dict[str, float]], Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        for name in ("steps", "epochs", "batch_size", "hidden", "decoder_hidden", "device_bytes"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        for name in (*Hyper._fields, "edge_threshold", "validation_fraction", "effort"):
            if getattr(self, name) is not None:
                check_number(
                    name, getattr(self, name), positive=name in ("learning_rate", "effort")
                )
        if self.validation_fraction is not None and not 0 < self.validation_fraction <= 0.5:
            raise ValueError("validation_fraction must be above 0 and at most 0.5.")
        if self.steps and self.epochs:
            raise ValueError("Give steps or epochs, not both.")
        if self.effort and (self.steps or self.epochs or not 1 / 64 <= self.effort <= 1024):
            raise ValueError("effort must be from 1/64 to 1024, and goes without steps or epochs.")
        check_choice("refine", self.refine, (True, False))
        check_integer("max_repairs", self.max_repairs, 0)
        check_integer("image_size", self.image_size, 8, 256)
        if self.weights is not None:
            if not isinstance(self.weights, Mapping):
                raise ValueError(f"weights must map names to numbers, not {self.weights!r}.")
            for name, value in self.weights.items():
                check_number(name, value)
            object.__setattr__(self, "weights", dict(self.weights))
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function (step, values), not {self.callback!r}.")

    @property
    def training(self) -> list[str]:
        """The fields that are set, among those that only a training has a use for."""
        return [name for name in _OF_TRAINING if getattr(self, name) is not None]

    def plain(self) -> dict[str, Any]:
        """Return the fields without functions. An optimiser stands by its name, if there is one."""
        values = {name: getattr(self, name) for name in SETTINGS if name != "callback"}
        if values["effort"] is None:
            del values["effort"]
        if (optimizer := values.pop("optimizer")) is None:
            return values
        name = optimizer if isinstance(optimizer, str) else getattr(optimizer, "__name__", "")
        named = optimizer in (name, getattr(optax, name, None))
        return values | {"optimizer": name if named else OWN_OPTIMIZER}

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: Any) -> Self:
        # scikit-learn's `clone` copies arguments, and a callback's copy would log to no one.
        return replace(self)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"callback": None}
        try:
            pickle.dumps(self.optimizer)
        except (pickle.PicklingError, AttributeError, TypeError):
            state["optimizer"] = OWN_OPTIMIZER
        return state


SETTINGS = tuple(entry.name for entry in fields(Config))


def with_settings(config: Config, settings: Mapping[str, Any], own: Collection[str] = ()) -> Config:
    """Return `config` with changed fields, and changed values of a recipe's `own` weights."""
    for name in settings:
        check_setting(name, (*SETTINGS, *own))
    config = replace(config, **{name: settings[name] for name in settings if name not in own})
    weights = {name: settings[name] for name in settings if name in own}
    return replace(config, weights={**(config.weights or {}), **weights}) if weights else config


def parse_value(text: str) -> Any:
    """Read a number, true, false or null from a flag. Anything else stays text."""
    try:
        return json.loads(text.strip().lower())
    except ValueError:
        return text.strip()


def parse_settings(pairs: Iterable[str], own: Collection[str] = ()) -> dict[str, Any]:
    """Read fields of `Config`, and a recipe's `own` weights, from texts such as "steps=500"."""
    settings = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        check_setting(name, (*SETTINGS, *own))
        settings[name] = value if name == "checkpoint_dir" else parse_value(value)
    return settings
