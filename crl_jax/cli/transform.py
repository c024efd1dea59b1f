"""What `crl-jax transform` does."""

from argparse import Namespace
from dataclasses import replace

from crl_jax.cli.outputs import outputs
from crl_jax.data.feature_types import Fitted
from crl_jax.data.names import to_find
from crl_jax.estimator import load
from crl_jax.io import covariates, readers, writers
from crl_jax.io.columns import find_name
from crl_jax.io.part import USUAL_LABELS, Wanted
from crl_jax.io.table import Dialect
from crl_jax.model.generative import Model


def _wanted(arguments: Namespace, model: Model) -> Wanted:
    """Return the columns of the fit, where the flags name no others."""
    keys, encoded = (
        model.keys or {},
        model.adjustment.covariates.columns if model.adjustment else [],
    )
    names = [column["name"] for column in encoded]
    batches = [column["name"] for column in encoded if "levels" in column]
    for flag, known in (("covariates", names), ("batches", batches)):
        if unknown := [name for name in getattr(arguments, flag) if not find_name(name, known)]:
            raise ValueError(
                f"{unknown[0]!r} is not among the {flag} that the model was fitted with: "
                f"{', '.join(map(repr, known)) or 'none'}. Leave --{flag} out, to use those."
            )
    return Wanted(
        usual=[*filter(None, [keys.get("env")]), *USUAL_LABELS],
        covariates=names,
        batches=batches,
        size=arguments.size or keys.get("size"),
        layer=arguments.layer,
        dialect=Dialect.among(vars(arguments)),
        needs_labels=False,
        known=list(map(str, model.labels)),
    )


def transform(arguments: Namespace) -> None:
    out, inputs = arguments.out, [arguments.model, *arguments.data]
    with outputs(out.parent, [out.name], arguments.overwrite, inputs) as paths:
        model = load(arguments.model)
        wanted, keys = _wanted(arguments, model._model), model._model.keys or {}
        layered = replace(wanted, layer=wanted.layer or keys.get("layer"))
        fitted = Fitted(model._model.features, model.n_features_in_)
        parts = [
            readers.read_part(
                path, arguments.env, layered if readers.has_layers(path) else wanted, fitted
            )
            for path in arguments.data
        ]
        features = to_find(fitted.names, parts[0].names)
        x = readers.rows_of(parts, features, model._model.observation)
        # The columns are matched already, whatever their letter case.
        x.feature_names = features if features and len(features) == x.shape[1] else None
        z = model.transform(
            x.unwrapped(),
            covariates=covariates.covariates_of(parts, wanted.covariates, wanted.batches),
            size=covariates.sizes_of(parts, wanted.size),
        )
        labels = readers.labels_of(parts, needed=False)
        leading = {"barcode": readers.barcodes_of(parts), "environment": labels}
        writers.write_columns(paths[out.name], leading, z.round(6), model.latent_names_)
    print(f"Wrote {len(z):,} rows to {out}")
