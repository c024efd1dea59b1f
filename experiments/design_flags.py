"""The flags that describe a synthetic table and how to fit it."""

from typing import Any

from absl import flags

from crl_jax import Config
from crl_jax.config import parse_settings
from crl_jax.simulate import Design

flags.DEFINE_integer("d", 10, "Latents.")
flags.DEFINE_integer("dim_x", None, "Features. By default 20 for d=5, as in the paper, else 10·d.")
flags.DEFINE_integer("n", 10_000, "Rows per environment.")
flags.DEFINE_string("mixing", "mlp", "mlp, linear, waves or bumps.")
flags.DEFINE_string("intervention", "perfect", "perfect, imperfect or shift.")
flags.DEFINE_float("noise", 0.0, "Observation noise, in standard deviations of each feature.")
flags.DEFINE_list("shift", ["1", "2"], "LOW,HIGH of the mean shifts. 0 for none.")
flags.DEFINE_list("new_variance", ["1", "2"], "LOW,HIGH of an intervened node's variance.")
flags.DEFINE_list("config", [], "Fields of crl_jax.Config, as NAME=VALUE,...")
FLAGS = flags.FLAGS

SCALARS = ("d", "dim_x", "n", "mixing", "intervention", "noise")


def _bounds(name: str) -> tuple[float, ...]:
    try:
        values = tuple(map(float, getattr(FLAGS, name)))
    except ValueError:
        raise ValueError(f"--{name} takes LOW,HIGH or one number.") from None
    return values * 2 if len(values) == 1 else values


def design(**changes: Any) -> Design:
    values = {name: getattr(FLAGS, name) for name in SCALARS} | changes
    if values["dim_x"] is None:
        values["dim_x"] = 20 if values["d"] == 5 else 10 * values["d"]
    values.update({name: _bounds(name) for name in ("shift", "new_variance")})
    return Design(**values)


def config(**changes: Any) -> Config:
    return Config(**parse_settings(FLAGS.config) | changes)
