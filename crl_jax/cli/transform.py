"""What `crl-jax transform` does."""

from argparse import Namespace

from crl_jax.cli.new_rows import read_rows
from crl_jax.cli.outputs import outputs
from crl_jax.estimator import load
from crl_jax.io import writers


def transform(arguments: Namespace) -> None:
    out, inputs = arguments.out, [arguments.model, *arguments.data]
    with outputs(out.parent, [out.name], arguments.overwrite, inputs) as paths:
        model, given, labels, barcodes = read_rows(
            load(arguments.model)._model, arguments.data, arguments
        )
        z, leading = model.transform(given), {"barcode": barcodes, "environment": labels}
        writers.write_columns(paths[out.name], leading, z.round(6), model.latent_names())
    print(f"Wrote {len(z):,} rows to {out}")
