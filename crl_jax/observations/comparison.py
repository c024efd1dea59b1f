"""How a table's rows are read and compared, to tell each feature's change."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from crl_jax.analysis import differential
from crl_jax.analysis.contrasts import Blocks, Contrast, Differences, Ratios
from crl_jax.analysis.regression import Regression
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.observations.counts import Counts


def _comparer(
    observation: Any, source: Source, owners: list[str], columns: Any = slice(None)
) -> tuple[Any, Any]:
    """Return the `read` and the `kind` of `differential.contrasts`, for the features `columns`."""
    blocks = observation.values
    kind: Any = Differences
    if isinstance(observation, Counts):
        blocks, kind = observation.sizing.blocks, partial(Ratios, owners=owners)
        if source.size is None:
            observation.warn_without_size()

    def read(rows: np.ndarray) -> Blocks:
        return ((at, x[:, columns], *more) for at, x, *more in blocks(source, rows))

    return read, kind


def compared(
    observation: Any,
    source: Source,
    owners: list[str],
    environments: Environments,
    columns: Any = slice(None),
) -> Contrast:
    """Compare `environments`. `owners` names the covariate of each column of the design."""
    shape = source.shape[0], len(np.arange(source.shape[1])[columns])
    how = _comparer(observation, source, owners, columns)
    return differential.contrasts(*how, environments, source.design, shape)


def compared_given_others(
    observation: Any,
    source: Source,
    owners: list[str],
    others: Regression,
    columns: Any = slice(None),
    which: np.ndarray | None = None,
    controls: Iterable[np.ndarray] = (),
) -> Contrast:
    """As `compared`, for rows with several interventions: all, or the true ones of `which`."""
    p, how = (
        len(np.arange(source.shape[1])[columns]),
        _comparer(observation, source, owners, columns),
    )
    which = np.ones(len(others.chosen), bool) if which is None else which
    design = source.design[:, : len(owners)] if owners else None
    return differential.given_others(*how, others, design, p, which, list(controls))
