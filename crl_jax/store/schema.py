"""A model as a record of arrays and JSON. Its keys are the file format: see docs/formats.md."""

from dataclasses import asdict
from typing import Any

from crl_jax.analysis.doses import Dose
from crl_jax.config import Config
from crl_jax.data.fences import Fences
from crl_jax.model.changes import Changes
from crl_jax.model.combinations import Combinations
from crl_jax.model.extent import Extent
from crl_jax.model.generative import Model
from crl_jax.model.missing import Missing
from crl_jax.model.network import network_of
from crl_jax.model.own_encoder import as_linen, kind_of
from crl_jax.model.reach import Reach
from crl_jax.model.summary import Summary
from crl_jax.nn.constants import Constants
from crl_jax.observations import OBSERVATIONS
from crl_jax.observations.adjustment import Adjustment
from crl_jax.recipes import RECIPES, Architecture, Recipe, is_built_in
from crl_jax.recipes.architecture import ENCODERS, FACTOR_ENCODERS
from crl_jax.store import format1, format2, latents
from crl_jax.store.weights import named_weights, params_from
from crl_jax.verdict.diagnostics import Diagnostics

Record = dict[str, Any]
VERSION = 3
# Each turns a record of its version into one of the next.
_MIGRATIONS = {1: format1.migrate, 2: format2.migrate}
_OWN_ENCODERS = {
    "linen": "a linen module",
    "nnx": "an NNX module",
    "pretrained": "Pretrained(...)",
    "frozen": "Pretrained(..., frozen=True)",
}


def check_version(version: int, where: str) -> None:
    if version > VERSION:
        raise ValueError(
            f"{where} has format version {version}, newer than the {VERSION} that this crl_jax "
            "reads. Upgrade crl_jax."
        )


def to_record(model: Model) -> Record:
    """Return all of `model` but the code of a user's recipe or encoder."""
    sizes, arguments = model.architecture, dict(model.arguments)
    kinds = {observation: kind for kind, observation in OBSERVATIONS.items()}
    # As pairs, since JSON would turn an integer label into text.
    aside = model.diagnostics.set_aside
    del arguments["method"]
    if sizes.custom is not None:
        arguments["encoder"] = "custom"
    if arguments["config"] is not None:
        # Where one machine kept its checkpoints is no part of the model.
        arguments["config"] = arguments["config"].plain() | {"checkpoint_dir": None}
    return {
        "method": {"name": model.recipe.name, "own": not is_built_in(model.recipe)},
        "arguments": arguments,
        "environments": model.labels,
        "features": model.features,
        "latents": latents.to_record(model.structure),
        "network": {
            "encoder": sizes.encoder,
            "own": None if sizes.custom is None else kind_of(model.arguments["encoder"]),
            "dimensions": sizes.latents,
            "interventions": sizes.interventions,
            "hidden": sizes.hidden,
            "decoder_hidden": sizes.decoder_hidden,
            "factors": sizes.factors,
            "constants": sizes.constants._asdict(),
            "reach": model.reach and model.reach._asdict(),
            "weights": named_weights(model.params, model.network),
        },
        "observation": {"kind": kinds[type(model.observation)], **model.observation.record()},
        "edge_stability": model.stability,
        "diagnostics": asdict(model.diagnostics) | {"set_aside": list(aside.items())},
        "history": model.history,
        "adjustment": model.adjustment and model.adjustment.record(),
        "summary": model.summary and model.summary.record(),
        "keys": model.keys,
        "combinations": model.combinations and model.combinations._asdict(),
        "fences": model.fences and vars(model.fences),
        "extent": model.extent and model.extent._asdict(),
        "changes": model.changes and model.changes.record(),
        "doses": [one._asdict() for one in model.doses],
        "separator": model.joiner,
        "missing": model.missing and model.missing._asdict(),
    }


def _known(what: str, name: str, table: Any, where: str) -> str:
    if name not in table:
        raise ValueError(
            f"{where} has the unknown {what} {name!r}. This crl_jax knows {', '.join(table)}. "
            "If a later one wrote it, upgrade."
        )
    return name


def _recipe(stored: Record, given: Recipe | None, where: str) -> Recipe:
    name = stored["name"]
    if not stored["own"]:
        return RECIPES[_known("method", name, RECIPES, where)]
    if not isinstance(given, Recipe):
        raise ValueError(
            f"{where} was fitted with your own recipe {name!r}, and a model file holds no code. "
            "Pass the same recipe: load(path, method=recipe)."
        )
    if given.name != name or is_built_in(given):
        raise ValueError(f"{where} was fitted with your own recipe {name!r}, not with {given}.")
    return given


def _diagnostics(stored: Record) -> Diagnostics:
    aside, outliers = dict(stored.get("set_aside", ())), map(tuple, stored.get("outliers", ()))
    restored: Record = {"set_aside": aside, "outliers": list(outliers)}
    return Diagnostics(**stored | restored)


def from_record(
    record: Record, version: int, where: str, method: Recipe | None, encoder: Any
) -> Model:
    """Rebuild a model of any version.

    Args:
        where: Names the source in messages.
        method, encoder: The user's own code. Each is used only if the model was fitted with such.
    """
    check_version(version, where)
    for old in range(version, VERSION):
        record = _MIGRATIONS[old](record)
    recipe, stored = _recipe(record["method"], method, where), record["network"]
    custom = (
        _known("encoder", stored["encoder"], (*ENCODERS, *FACTOR_ENCODERS, "custom"), where)
        == "custom"
    )
    if custom and encoder is None:
        raise ValueError(
            f"{where} was fitted with your own encoder, and a model file holds no code. "
            "Pass the same module: load(path, encoder=module)."
        )
    own = _known("own encoder", stored.get("own") or "linen", _OWN_ENCODERS, where)
    if custom and kind_of(encoder) != own:
        raise ValueError(
            f"{where} was fitted with {_OWN_ENCODERS[own]} as its encoder, not with "
            f"{_OWN_ENCODERS[kind_of(encoder)]}. Pass the same encoder."
        )
    kind = _known("observation model", record["observation"]["kind"], OBSERVATIONS, where)
    observation = OBSERVATIONS[kind].from_record(record["observation"])
    _known("latent model", record["latents"]["kind"], latents.KINDS, where)
    architecture = Architecture(
        method=recipe.name,
        encoder=stored["encoder"],
        shape=observation.shape,
        latents=stored["dimensions"],
        interventions=stored.get("interventions", len(record["environments"]) - 1),
        hidden=stored["hidden"],
        decoder_hidden=stored["decoder_hidden"],
        factors=stored["factors"],
        custom=as_linen(encoder, observation) if custom else None,
        constants=Constants(**stored["constants"] | {"blurs": tuple(stored["constants"]["blurs"])}),
    )
    params = params_from(stored["weights"], network_of(recipe.build, architecture))
    if params is None:
        raise ValueError(
            f"The weights in {where} do not fit the network. Is it the same encoder and recipe?"
        )
    arguments = record["arguments"] | {"method": recipe if record["method"]["own"] else recipe.name}
    arguments["config"] = arguments["config"] and Config(**arguments["config"])
    arguments["encoder"] = encoder if custom else arguments["encoder"]
    for name in ("required_edges", "forbidden_edges"):
        if arguments.get(name):
            arguments[name] = list(map(tuple, arguments[name]))
    adjustment, summary = record.get("adjustment"), record.get("summary")
    return Model(
        arguments=arguments,
        labels=record["environments"],
        structure=latents.from_record(record["latents"]),
        recipe=recipe,
        architecture=architecture,
        params=params,
        observation=observation,
        reach=stored["reach"] and Reach(**stored["reach"]),
        features=record["features"],
        stability=record["edge_stability"],
        diagnostics=_diagnostics(record["diagnostics"]),
        history=record["history"],
        adjustment=adjustment and Adjustment.from_record(adjustment),
        summary=summary and Summary.from_record(summary),
        keys=record.get("keys"),
        combinations=(joined := record.get("combinations")) and Combinations(**joined),
        fences=(fences := record.get("fences")) and Fences(**fences),
        extent=(extent := record.get("extent")) and Extent(**extent),
        changes=(changes := record.get("changes")) and Changes.from_record(changes),
        doses=[Dose(**one) for one in record.get("doses", ())],
        joiner=record.get("separator"),
        missing=(missing := record.get("missing")) and Missing(**missing),
    )
