"""The experiments' results, and the cells of their tables."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from crl_jax.simulate import Design
from crl_jax.support import results
from crl_jax.support.results import Record

METRICS = {"shd": 1, "shd_top_k": 1, "auroc": 3, "mcc": 3, "r2": 3, "seconds": 1}
# The estimator's arguments in a record, and the value that one without the key was fitted with.
# `fit_intervention` is None where the design's own kind was declared.
IMPLIED: Record = {
    "encoder": "auto",
    "mechanisms": "auto",
    "max_targets": "auto",
    "n_latents": "auto",
    "fit_n_context": "auto",
    "fit_intervention": None,
    "normalize": None,
    "n_restarts": 1,
}


class Results(results.Results):
    """A record that is older than an argument or a field of `Design` had its default."""

    unstated = IMPLIED | json.loads(json.dumps(vars(Design())))


def mean_and_error(values: Iterable[float | None]) -> tuple[float, float]:
    known = np.array(list(values), float)
    known = known[~np.isnan(known)]
    error = known.std(ddof=1) / len(known) ** 0.5 if len(known) > 1 else math.nan
    return known.mean() if len(known) else math.nan, error


def cell(records: Sequence[Record], name: str, digits: int = 3) -> str:
    """Format mean ± standard error."""
    mean, error = mean_and_error(record.get(name) for record in records)
    if math.isnan(mean):
        return "-"
    return f"{mean:.{digits}f}" + ("" if math.isnan(error) else f" ± {error:.{digits}f}")


def metric_cells(records: Sequence[Record]) -> list[str]:
    return [cell(records, name, digits) for name, digits in METRICS.items()]


def verdict_cell(records: Sequence[Record]) -> str:
    counts = Counter(record["verdict"] for record in records if "verdict" in record)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "-"
