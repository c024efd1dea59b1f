"""One fit, from the user's arguments to the result."""

import warnings
from typing import Any

import flax.linen as nn
import numpy as np

from crl_jax.checks import check_choice, check_integer
from crl_jax.config import ENCODERS, METHODS, Config
from crl_jax.data.environments import index_environments
from crl_jax.data.feed import Feed, Scaler
from crl_jax.data.images import fit_image_scaler
from crl_jax.data.leaks import leak_warnings
from crl_jax.data.source import Source
from crl_jax.data.tables import fit_table_scaler
from crl_jax.diagnostics import judge
from crl_jax.discover.stability import edge_stability
from crl_jax.discover.structure import without_effects
from crl_jax.fitted import Fitted
from crl_jax.fitting.attempt import Attempt, final_structure
from crl_jax.fitting.search import find_attempts
from crl_jax.fitting.task import Task
from crl_jax.metrics import match, mcc

_MOST_CONTEXT = 256


def check_arguments(options: dict[str, Any]) -> None:
    """Check the estimator's arguments, as far as that needs no data."""
    check_choice("method", options["method"], METHODS)
    check_choice("intervention", options["intervention"], ("perfect", "imperfect"))
    check_choice("normalize", options["normalize"], (None, "log", "counts"))
    check_integer("n_restarts", options["n_restarts"], 1)
    for name, low in (("n_latents", 1), ("n_context", 0)):
        if options[name] != "auto":
            check_integer(f"{name}, unless it is 'auto',", options[name], low, _MOST_CONTEXT)
    if not isinstance(options["encoder"], nn.Module):
        check_choice("encoder, unless it is a Flax module,", options["encoder"], ENCODERS)
    if options["random_state"] is not None:
        check_integer("random_state", options["random_state"], 0)
    config = options["config"]
    if not isinstance(config, Config | None):
        raise ValueError(f"config must be a crl_jax.Config, not {type(config).__name__}.")
    if config and config.checkpoint_dir and options["random_state"] is None:
        raise ValueError("A checkpoint can only be resumed with an integer random_state. Set one.")


def _check_suitability(options: dict[str, Any], source: Source, interventions: int) -> None:
    method, encoder, d = options["method"], options["encoder"], options["n_latents"]
    if source.is_images and method == "linear":
        raise ValueError("method='linear' suits tables, not images. Use method='hybrid'.")
    if source.is_images and options["normalize"]:
        raise ValueError("normalize applies to tables, not images. Leave it out.")
    if not source.is_images and encoder in ("conv", "keypoint"):
        raise ValueError(f"encoder={encoder!r} needs images, but X is a table. Use 'auto'.")
    if method == "linear" and encoder != "auto":
        raise ValueError("method='linear' has no encoder to choose. Leave encoder out.")
    if method != "hybrid" and options["n_context"] not in ("auto", 0):
        raise ValueError(f"method={method!r} has no context latents. Use method='hybrid'.")
    if method in ("contrastive", "linear") and d not in ("auto", interventions):
        raise ValueError(
            f"method={method!r} needs one intervention per latent, but there are {interventions} "
            f"for n_latents={d}. Merge those that share a target, or use method='hybrid'."
        )
    if method == "hybrid" and d != "auto" and d > interventions:
        raise ValueError(
            f"n_latents={d}, but {interventions} interventions identify no more than as many "
            "latents. Count the others in n_context."
        )


def _check_width(task: Task) -> None:
    found = task.interventions if task.method == "linear" else 1
    needed = (task.n_latents or found) + (task.n_context or 0)
    if task.is_table and task.method in ("hybrid", "linear") and needed > task.shape[0]:
        raise ValueError(
            f"{needed} latents cannot be recovered from {task.shape[0]} distinct, varying "
            "features. Add features, or ask for fewer latents."
        )


def fit_model(X: Any, env: Any, options: dict[str, Any]) -> Fitted:
    """Fit with `options`, the estimator's arguments by name."""
    check_arguments(options)
    source, config = Source(X), options["config"] or Config()
    environments = index_environments(env, options["control"], source.shape[0])
    _check_suitability(options, source, len(environments.labels) - 1)
    seed = options["random_state"]
    seed = int(np.random.default_rng().integers(1 << 31) if seed is None else seed)
    scaler: Scaler
    if source.is_images:
        scaler = fit_image_scaler(source, environments, config.image_size)
    else:
        scaler = fit_table_scaler(source, options["normalize"])
    fraction = config.held_out_fraction(options["method"])
    split = environments.split(fraction, np.random.default_rng(seed))
    automatic = "keypoint" if source.is_images else "mlp"
    task = Task(
        feed=Feed(source, scaler, *split, config.device_bytes),
        method=options["method"],
        intervention=options["intervention"],
        n_latents=None if options["n_latents"] == "auto" else int(options["n_latents"]),
        n_context=None if options["n_context"] == "auto" else int(options["n_context"]),
        encoder=automatic if options["encoder"] == "auto" else options["encoder"],
        n_restarts=options["n_restarts"],
        config=config,
        seed=seed,
    )
    _check_width(task)
    leaks = leak_warnings(source, environments)
    for leak in leaks:
        warnings.warn(leak, stacklevel=3)

    best, *others = find_attempts(task)
    structure = final_structure(best)
    stability, agreement = _across_restarts(best, others, seed)
    if not best.evidence.active.any():
        structure, stability = without_effects(structure), 0 * stability
    diagnostics = judge(
        best.evidence,
        environments.labels,
        method=task.method,
        intervention=task.intervention,
        identified=structure.identified,
        d=structure.d,
        agreement=agreement,
        warnings=leaks,
    )
    return Fitted(
        architecture=best.architecture,
        params=best.trained.params,
        scaler=scaler,
        structure=structure,
        labels=environments.labels,
        features=source.names,
        stability=stability,
        diagnostics=diagnostics,
        history=best.trained.history,
    )


def _across_restarts(
    best: Attempt, others: list[Attempt], seed: int
) -> tuple[np.ndarray, float | None]:
    """Return the edges' stability over all restarts, and the closest one's MCC with the best."""
    latents = best.structure.latents(best.held[0])
    stability, agreements = edge_stability(best.structure, best.groups, seed), []
    for other in others:
        rival = other.structure.latents(other.held[0])
        ours, theirs = match(latents, rival)
        shares = edge_stability(other.structure, other.groups, seed)
        stability[np.ix_(ours, ours)] += shares[np.ix_(theirs, theirs)]
        agreements.append(mcc(latents, rival))
    return stability / (1 + len(others)), max(agreements, default=None)
