"""The gene that each guide is aimed at."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crl_jax.data.assignments import is_table
from crl_jax.data.environments import Label, as_label, encode_labels
from crl_jax.data.given import Given


def _pairs(genes: Any, given: Given, n_rows: int) -> Any:
    if isinstance(genes, str) and given.is_annotated:
        if is_table(env := given.labels()):
            raise ValueError(
                "Where env is a table, genes must map its columns to genes, as a dict does."
            )
        labels, codes = encode_labels(env, n_rows)
        column = given._replace(env=genes).labels() if genes in given.X.obs else None
        if column is None:
            raise ValueError(f"obs has no column {genes!r} for genes.")
        return zip(np.array(labels, object)[codes], column, strict=True)
    if isinstance(genes, Mapping) or (hasattr(genes, "iloc") and genes.ndim == 1):
        return genes.items()
    raise ValueError(
        "genes must map each guide's label to its gene, as a dict or a Series does, or name a "
        "column of an AnnData's obs."
    )


def genes_of(genes: Any, given: Given, labels: list[Label], n_rows: int) -> dict[Label, str] | None:
    """Return the gene of each of `labels`, if it has one."""
    if genes is None:
        return None
    import pandas as pd

    found, wanted = dict[str, str](), set(map(str, labels))
    for label, gene in dict.fromkeys(_pairs(genes, given, n_rows)):
        if (name := str(as_label(label))) not in wanted or pd.isna(gene):
            continue
        if found.setdefault(name, str(gene)) != str(gene):
            raise ValueError(f"The guide {label!r} has two genes, {found[name]!r} and {gene!r}.")
    if not found:
        raise ValueError(
            f"genes has none of the interventions, such as {labels[0]!r}. It goes from the labels "
            "in env to genes."
        )
    return {label: found[str(label)] for label in labels if str(label) in found}
