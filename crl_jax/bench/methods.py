"""From what a user names as a method to a fit of one data set."""

import inspect
from typing import Any

from sklearn.base import clone

from crl_jax.bench.dataset import Dataset, declared
from crl_jax.bench.rivals import RIVALS, plain_features
from crl_jax.estimator import CausalRepresentation
from crl_jax.fitting.scheduler import Steps
from crl_jax.recipes import RECIPES, Recipe
from crl_jax.support.arguments import check_choice

NAMES = (*RECIPES, *RIVALS)


def build(method: Any, latents: int) -> Any:
    """Return an unfitted model for a world of so many `latents`, with those of its context."""
    if isinstance(method, str):
        check_choice("method", method, NAMES, otherwise="a recipe, an estimator or a function")
        method = RIVALS.get(method, method)
    if isinstance(method, str | Recipe):
        recipe = RECIPES[method] if isinstance(method, str) else method
        told: Any = latents if recipe.sizing == "given" else "auto"
        return CausalRepresentation(method=method, n_latents=told)
    is_estimator = hasattr(method, "fit") and not isinstance(method, type)
    model = method(latents) if callable(method) and not is_estimator else method
    if not (hasattr(model, "fit") and hasattr(model, "transform")):
        raise ValueError(
            "A method is a name, a recipe, an object with fit and transform, or a function from "
            f"the number of latents to one. {method!r} is none of these."
        )
    # Our fits overlap while they wait for a batch, and a function may return one object each time.
    return clone(model, safe=False) if is_estimator or _is_ours(model) else model


def _is_ours(model: Any) -> bool:
    return isinstance(model, CausalRepresentation)


def prepared(method: Any, latents: int, seed: int, counts: bool, soft: bool) -> Any:
    """Return the model with its seed, and if it is ours, with what an experimenter knows."""
    model = build(method, latents)
    if getattr(model, "random_state", 0) is None:
        model.random_state = seed
    if not _is_ours(model):
        return model
    usual, known = CausalRepresentation().get_params(), declared(counts, soft).items()
    return model.set_params(control=0, **{k: v for k, v in known if getattr(model, k) == usual[k]})


def fit_steps(method: Any, data: Dataset, seed: int) -> Steps[tuple[Any, Any]]:
    """Fit, and return the model and a function that gives the latents of the scored rows."""
    latents, test = len(data.adjacency) + data.n_context, data.test
    if _is_ours(model := prepared(method, latents, seed, data.counts, data.soft)):
        yield from model._fit_steps(data.rows.x, data.env, covariates=data.rows.covariates)
        return model, lambda: model.transform(test.x, covariates=test.covariates)
    x, scored = plain_features(data)
    takes_labels = len(inspect.signature(model.fit).parameters) > 1
    model.fit(x, *[data.env.copy()] * takes_labels)
    return model, lambda: model.transform(scored)
