"""The flags that say how to fit. The runners and the sweep share them."""

from collections.abc import Iterable
from typing import Any

from absl import flags

from crl_jax.config import Config, parse_settings, parse_value, with_settings
from crl_jax.recipes import RECIPES
from experiments.fits import ARGUMENTS, Fit, recipe_of

flags.DEFINE_list(
    "method", ["hybrid"], f"Any of {', '.join(RECIPES)}, or a recipe as package.module:name."
)
flags.DEFINE_list("config", [], "Fields of crl_jax.Config or a recipe's weights, as NAME=VALUE,...")
flags.DEFINE_string("encoder", None, "mlp, conv, keypoint, or a module as package.module:name.")
for _name in ARGUMENTS.keys() - {"encoder"}:
    flags.DEFINE_string(_name, None, f"The estimator's {ARGUMENTS[_name]}.")
FLAGS = flags.FLAGS


def own_weights(methods: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(name for method in methods for name in recipe_of(method).weights))


def fits(methods: list[str] | None = None, own: Iterable[str] = (), **changes: Any) -> list[Fit]:
    """Return a fit per method, by default those of --method, with `changes` to the flags.

    Args:
        own: Weights of the experiment's other methods, which these do not refuse.
    """
    methods = (FLAGS.method if methods is None else methods) or [""]
    weights = [*own, *own_weights(methods)]
    texts = {name: getattr(FLAGS, name) for name in ARGUMENTS}
    arguments = {name: parse_value(text) for name, text in texts.items() if text is not None}
    arguments |= {name: changes.pop(name) for name in ARGUMENTS if name in changes}
    if arguments.get("normalize") == "none":
        arguments["normalize"] = None
    config = with_settings(Config(), parse_settings(FLAGS.config, weights) | changes, weights)
    return [Fit(method, config, arguments).with_own_weights_only() for method in methods]
