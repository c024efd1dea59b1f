"""The flags that describe a synthetic table: one for each field of `Design`."""

from dataclasses import fields, replace
from math import prod
from typing import Any

from absl import flags

from crl_jax.simulate import Design
from crl_jax.simulate.laws import LAWS
from crl_jax.simulate.mixing import KINDS, row_shape
from crl_jax.support.own_code import resolve

flags.DEFINE_integer("d", 10, "Latents.")
flags.DEFINE_integer("dim_x", None, "Features. By default 20 for d=5, as in the paper, else 10·d.")
flags.DEFINE_integer("n", 10_000, "Rows per environment.")
flags.DEFINE_string("mixing", "mlp", f"{', '.join(KINDS)} or package.module:function.")
flags.DEFINE_string("intervention", "perfect", "perfect, soft, shift or do. Or several: do+soft.")
flags.DEFINE_float("noise", 0.0, "Observation noise, in standard deviations of each feature.")
flags.DEFINE_float("degree", Design.degree, "Expected edges per node.")
flags.DEFINE_list("weight", None, "LOW,HIGH of the edges' absolute weights.")
flags.DEFINE_list("variance", None, "LOW,HIGH of the nodes' noise variances.")
flags.DEFINE_list("shift", None, "LOW,HIGH of the mean shifts. 0 for none.")
flags.DEFINE_list("new_variance", None, "LOW,HIGH of an intervened node's variance.")
flags.DEFINE_list("targets", None, "The node of each intervention: -1 for none, 0+2 for two.")
flags.DEFINE_integer("n_context", 0, "Further latents, which no intervention touches.")
flags.DEFINE_integer("n_test", Design.n_test, "Fresh control rows for the metrics.")
flags.DEFINE_string("curves", Design.curves, "Of the mechanisms: none, additive or mlp.")
flags.DEFINE_string("noise_law", Design.noise_law, f"One of {', '.join(LAWS)}.")
flags.DEFINE_integer("hits", 1, "Above 1, the targets are random sets of up to so many nodes.")
flags.DEFINE_integer("n_sets", None, "How many such sets. By default 2·d.")
flags.DEFINE_integer("n_control", None, "The control's rows. By default n.")
flags.DEFINE_float("depth", None, "Makes the features counts, with this median total.")
FLAGS = flags.FLAGS
_DEFINE: Any = {int: flags.DEFINE_integer, float: flags.DEFINE_float, str: flags.DEFINE_string}
for _field in fields(Design):
    if _field.name not in FLAGS:
        _DEFINE[type(_field.default)](_field.name, _field.default, "See crl_jax.simulate.Design.")

FIELDS = tuple(field.name for field in fields(Design))
_RANGES = ("weight", "variance", "shift", "new_variance")


def _nodes(text: str) -> int | tuple[int, ...]:
    return tuple(map(int, text.split("+"))) if "+" in text else int(text)


def _numbers(name: str, value: Any) -> tuple[Any, ...]:
    """Read a flag's list, or a grid's value, whose parts stand between colons."""
    parts = value if isinstance(value, list) else str(value).split(":")
    try:
        numbers = tuple(map(float if name in _RANGES else _nodes, parts))
    except ValueError:
        form = "LOW,HIGH or one number" if name in _RANGES else "whole numbers"
        raise ValueError(f"--{name} takes {form}, on a grid with colons for commas.") from None
    return numbers * 2 if len(numbers) == 1 and name in _RANGES else numbers


def design(**changes: Any) -> tuple[Design, str]:
    """Return the design with `changes` to the flags, and the name of its mixing."""
    values = {name: getattr(FLAGS, name) for name in FIELDS} | changes
    values = {name: value for name, value in values.items() if value is not None}
    values |= {name: _numbers(name, values[name]) for name in {*_RANGES, "targets"} & values.keys()}
    if "+" in str(values.get("intervention")):
        values["intervention"] = tuple(values["intervention"].split("+"))
    name = values.get("mixing", "")
    # The other fields are checked first, since the usual `dim_x` is computed from them.
    given: dict[str, Any] = {"dim_x": 1 << 30} | values | {"mixing": resolve(name)}
    draft = Design(**given)
    if "dim_x" in values:
        return draft, name
    if callable(draft.mixing):
        return replace(draft, dim_x=prod(row_shape(draft.mixing, draft.d + draft.n_context))), name
    return replace(draft, dim_x=20 if draft.d == 5 else 10 * draft.d), name
