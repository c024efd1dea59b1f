"""From the estimator's arguments and the user's rows to a checked `Task`."""

import math
import warnings
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from crl_jax.config import Config
from crl_jax.data.cleaning import clean
from crl_jax.data.confounding import confounding_warnings
from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import Environments, control_labels
from crl_jax.data.genes import genes_of
from crl_jax.data.given import Given
from crl_jax.data.known_edges import KnownEdges
from crl_jax.data.labelling import Labelling
from crl_jax.data.leaks import leak_warnings
from crl_jax.data.outliers import wild_covariates
from crl_jax.data.parts import Parts
from crl_jax.data.source import Source
from crl_jax.fitting.budget import Budget
from crl_jax.fitting.controls import check_pool, check_zero
from crl_jax.fitting.feed import Feed
from crl_jax.fitting.hooks import Hooks, find_optimizer, named_hooks
from crl_jax.fitting.multiplexed import OPEN, Multiplexed, arrange, with_background
from crl_jax.fitting.task import Task
from crl_jax.model.own_encoder import as_linen, has_weights, takes
from crl_jax.nn.pretrained import Pretrained
from crl_jax.observations import OBSERVATIONS, choose_observation
from crl_jax.observations.adjustment import Adjustment
from crl_jax.observations.images import working_shape
from crl_jax.recipes import find_recipe, is_built_in
from crl_jax.recipes.architecture import ENCODERS, IMAGE_ENCODERS
from crl_jax.support.arguments import check_choice, check_integer
from crl_jax.support.atomic import local_path
from crl_jax.support.compilation import is_key
from crl_jax.support.spacing import spaced
from crl_jax.verdict.checks.effects import of_control, of_duplicates, of_outliers

_MOST_CONTEXT = 256
# On so many rows of a table, or images, an encoder with weights is tried before the training.
_TRIED_ROWS, _TRIED_IMAGES = 512, 64


def seed_of(random_state: Any) -> int | None:
    """Return an integer or None as it is, draw one from a generator, or read a JAX key as one."""
    if isinstance(random_state, jax.Array):
        bits = np.asarray(
            jax.random.key_data(random_state) if is_key(random_state) else random_state
        )
        if bits.dtype != np.uint32 or bits.shape not in ((2,), (4,)):
            raise ValueError(
                "random_state must be one JAX key, such as jax.random.key(0), not an array of "
                f"{random_state.dtype} with the shape {random_state.shape}."
            )
        return int.from_bytes(bits.astype(">u4").tobytes(), "big")
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return random_state


def check_arguments(arguments: dict[str, Any]) -> None:
    """Check the estimator's arguments, as far as that needs no data."""
    recipe = find_recipe(arguments["method"])
    check_choice("intervention", arguments["intervention"], ("perfect", "imperfect"))
    check_choice("mechanisms", arguments["mechanisms"], ("auto", "linear", "nonlinear"))
    normalizations = dict.fromkeys(model.normalize for model in OBSERVATIONS.values())
    check_choice("normalize", arguments["normalize"], tuple(normalizations))
    check_integer("n_restarts", arguments["n_restarts"], 1)
    for name, low in (("n_latents", 1), ("n_context", 0), ("max_targets", 1)):
        if arguments[name] != "auto":
            check_integer(f"{name}, unless it is 'auto',", arguments[name], low, _MOST_CONTEXT)
    separator = arguments["separator"]
    if separator is not None and not (isinstance(separator, str) and separator):
        raise ValueError(f"separator must be text, such as '+', or None, not {separator!r}.")
    KnownEdges.of(arguments["required_edges"], arguments["forbidden_edges"])
    if arguments["mechanisms"] == "nonlinear" and arguments["intervention"] != "perfect":
        raise ValueError(
            "mechanisms='nonlinear' needs intervention='perfect': a curve is only told from the "
            "mixing where its latent is cut off from its causes."
        )
    if not (isinstance(encoder := arguments["encoder"], nn.Module) or has_weights(encoder)):
        check_choice("encoder", encoder, ("auto", *ENCODERS), "a Flax module")
    if isinstance(encoder, Pretrained) and arguments["normalize"]:
        raise ValueError(
            "A Pretrained encoder gets the rows as they are, so normalize cannot apply. Leave it "
            "out, and pass X as the encoder expects it."
        )
    seed = arguments["random_state"]
    fixed = not isinstance(seed, np.random.RandomState | np.random.Generator | None)
    if fixed:
        check_integer(
            "random_state, unless it is None, a JAX key or a generator,", seed_of(seed), 0
        )
    config = arguments["config"]
    if not isinstance(config, Config | None):
        raise ValueError(f"config must be a crl_jax.Config, not {type(config).__name__}.")
    if config and (hooks := named_hooks(config)):
        find_optimizer(config.optimizer)
        if not recipe.trains:
            raise ValueError(f"method={recipe.name!r} trains nothing. Leave out Config's {hooks}.")
    if config and config.checkpoint_dir:
        local_path(config.checkpoint_dir)
        if not fixed:
            raise ValueError(
                "A checkpoint can only be resumed with an integer random_state or a JAX key."
            )
    if config and (unknown := (config.weights or {}).keys() - recipe.weights.keys()):
        raise ValueError(
            f"method={recipe.name!r} has no weight {min(unknown)!r}. Its own weights are: "
            f"{', '.join(recipe.weights) or 'none'}."
        )


def check_suitability(arguments: dict[str, Any], images: bool, interventions: int) -> None:
    """Check the arguments against the kind of data and its number of interventions."""
    recipe = find_recipe(arguments["method"])
    method, encoder, d = f"method={recipe.name!r}", arguments["encoder"], arguments["n_latents"]
    if images and not recipe.trains:
        raise ValueError(f"{method} suits tables, not images. Use method='hybrid'.")
    choose_observation(arguments["normalize"], images)
    if not images and encoder in tuple(IMAGE_ENCODERS):
        raise ValueError(f"encoder={encoder!r} needs images, but X is a table. Use 'auto'.")
    if not recipe.trains and encoder != "auto":
        raise ValueError(f"{method} has no encoder to choose. Leave encoder out.")
    if not recipe.searches and arguments["n_context"] not in ("auto", 0):
        raise ValueError(f"{method} has no context latents. Use method='hybrid'.")
    if recipe.sizing == "interventions" and d not in ("auto", interventions):
        raise ValueError(
            f"{method} needs one intervention per latent, but there are {interventions} for "
            f"n_latents={d}. Merge those that share a target, or use method='hybrid'."
        )
    most = 1 if arguments["max_targets"] == "auto" else arguments["max_targets"]
    if recipe.searches and d != "auto" and d > most * interventions and not arguments["separator"]:
        raise ValueError(
            f"n_latents={d}, but {interventions} interventions identify no more than "
            f"{most * interventions} latents. Count the others in n_context, or raise max_targets."
        )


def check_width(arguments: dict[str, Any], features: int, interventions: int) -> None:
    """Check that there are as many distinct features as the dimensions asked for."""
    recipe = find_recipe(arguments["method"])
    d, context = arguments["n_latents"], arguments["n_context"]
    if d == "auto":
        d = 1 if recipe.searches else interventions
    needed = d + (0 if context == "auto" else context)
    if (recipe.searches or not recipe.trains) and needed > features:
        raise ValueError(
            f"{needed} latents cannot be recovered from {features} distinct, varying features. "
            "Add features, or ask for fewer latents."
        )


def _check_adding(arguments: dict[str, Any], feed: Feed, found: Multiplexed) -> None:
    """Only the factors of a table can have other interventions' effects taken out."""
    recipe, shape = find_recipe(arguments["method"]), feed.observation.shape
    usual = is_built_in(recipe) and recipe.yields_to_factors and arguments["encoder"] == "auto"
    if found.mixed and not (usual and len(shape) == 1 and shape[0] > 2):
        raise ValueError(
            "Few rows carry only one intervention that acts, or none. That needs a table of three "
            "features or more, and the default method and encoder. Or add rows with one each."
        )


def _needs_whole_rows(encoder: Any, source: Source, config: Config) -> bool:
    """An NNX module was built for one size of input, which is most likely that of the rows."""
    if isinstance(encoder, Pretrained) or not has_weights(encoder):
        return False
    if not source.is_images:
        return True
    usual = config.image_size == Config.image_size
    return usual and not takes(encoder, working_shape(source.shape[1:], config.image_size))


def _encoder(given: Any, feed: Feed) -> str | nn.Module:
    images = feed.source.is_images
    if not has_weights(given):
        return ("keypoint" if images else "mlp") if given == "auto" else given
    rows = spaced(np.sort(np.concatenate(feed.train)), _TRIED_IMAGES if images else _TRIED_ROWS)
    blocks = feed.source.numbered(rows) if isinstance(given, Pretrained) else feed.stream(rows)
    return as_linen(given, feed.observation, np.concatenate([x for _, x in blocks]))


def prepare(X: Any, env: Any, arguments: dict[str, Any], genes: Any = None, **more: Any) -> Task:
    """Check everything that can be checked before training, and split and scale the rows.

    Args:
        more: `covariates`, `size` and `layer`.
    """
    check_arguments(arguments)
    given, config = Given(X, env, **more).opened(), arguments["config"] or Config()
    source, control, separator = given.source(), arguments["control"], arguments["separator"]
    reading = Labelling.of(given.labels(), control, separator, source.shape[0])
    environments = reading.environments
    if genes is not None and source.is_images:
        raise ValueError("genes needs a table, and X holds images. Leave it out.")
    genes = genes_of(genes, given, reading.names, source.shape[0])
    if source.size is not None and arguments["normalize"] != "counts":
        raise ValueError("size is each row's total count, so it needs normalize='counts'.")
    raw = isinstance(arguments["encoder"], Pretrained)
    if covariates := Covariates.fit(frame := given.frame(), source.shape[0]):
        if raw:
            raise ValueError(
                "A Pretrained encoder gets the rows as they are, so covariates cannot be removed "
                "from them. Leave them out, or pass the encoder's output as X."
            )
        source.design = covariates.design(frame, source.shape[0])
    pooled = list(environments.controls)
    # Before the rows are read, which can take minutes.
    model = choose_observation(arguments["normalize"], source.is_images)
    environments, fences, anomalies = clean(source, environments, arguments["normalize"], not raw)
    source = fences.around(source) if fences else source
    # A generator cannot be stored, and the integer drawn from it gives the same fit.
    arguments = arguments | {"random_state": seed_of(arguments["random_state"])}
    seed = arguments["random_state"]
    seed = int(np.random.default_rng().integers(1 << 31) if seed is None else seed)
    recipe = find_recipe(arguments["method"])
    if reading.assigned is None:
        check_suitability(arguments, source.is_images, len(environments.labels) - 1)
    whole = _needs_whole_rows(arguments["encoder"], source, config)

    def feed_of(environments: Environments, background: Any = None) -> Feed:
        observation = model.fit(source, environments, config, whole)
        rows, known = source, covariates
        if background is not None:
            rows, known = with_background(source, covariates, background)
        adjustment = Adjustment.fit(known, rows, environments, observation) if known else None
        fraction = config.validation_fraction or recipe.held_out
        split = environments.split(fraction, np.random.default_rng(seed))
        return Feed(rows, observation, adjustment, *split, config.device_bytes)

    multiplexed, confounded = None, []
    if reading.assigned:
        multiplexed, environments, feed, checked = arrange(
            reading, environments, feed_of, covariates
        )
        pooled = list(multiplexed.given.controls)
        check_suitability(arguments, source.is_images, len(environments.labels) - 1)
        _check_adding(arguments, feed, multiplexed)
        confounded = [OPEN] * multiplexed.screened.regression.is_open
    else:
        feed = feed_of(environments)
        check = check_zero if control is None and not reading.joiner else check_pool
        if (checked := check(feed, environments)).unlike:
            feed = feed_of(environments := environments.unpooled(checked.unlike))
            pooled = [label for label in pooled if label not in checked.unlike]
    # A lone label is stored as it was given, and a list or a pattern as the labels that stayed.
    several = np.iterable(control) and not isinstance(control, str | bytes)
    unnamed = reading.joiner and control is None
    if pooled and not unnamed and (several or pooled != control_labels(control)):
        arguments = arguments | {"control": pooled}

    known = KnownEdges.of(arguments["required_edges"], arguments["forbidden_edges"])
    labels, parts = environments.labels[1:], None
    if separator := reading.joiner or separator:
        parts = Parts.of(labels, separator, pooled)
        labels = [label for label, both in zip(labels, parts.combined, strict=True) if not both]
    known.check_labels(labels)
    for name, pairs in zip(("required_edges", "forbidden_edges"), known, strict=True):
        arguments = arguments | {name: None if arguments[name] is None else pairs}
    if covariates:
        confounded += confounding_warnings(covariates, source, environments)
        anomalies = replace(anomalies, covariates=tuple(wild_covariates(covariates, source)))
    task = Task(
        arguments=arguments,
        feed=feed,
        environments=environments,
        keys=given.keys(),
        leaks=leak_warnings(source, environments),
        confounded=confounded,
        control=checked,
        fences=fences,
        anomalies=anomalies,
        recipe=recipe,
        n_latents=None if arguments["n_latents"] == "auto" else int(arguments["n_latents"]),
        n_context=None if arguments["n_context"] == "auto" else int(arguments["n_context"]),
        encoder=_encoder(arguments["encoder"], feed),
        config=config,
        seed=seed,
        known=known,
        parts=parts if parts and parts.combined.any() else None,
        budget=Budget.of(config),
        hooks=Hooks(config),
        genes=genes,
        multiplexed=multiplexed,
        joiner=reading.joiner,
    )
    check_width(arguments, math.prod(task.shape), task.interventions)
    found = *of_outliers(anomalies), *of_duplicates(anomalies), *of_control(checked, pooled)
    for warning in task.leaks + task.confounded + [str(one.reason) for one in found]:
        warnings.warn(warning, stacklevel=3)
    return task
