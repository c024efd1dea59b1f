"""How a table's rows are read and compared, to tell each feature's change."""

from functools import partial
from typing import Any

from crl_jax.analysis.contrasts import Differences, Ratios
from crl_jax.data.source import Source
from crl_jax.observations.counts import Counts


def comparer(observation: Any, source: Source, owners: list[str]) -> tuple[Any, Any]:
    """Return the `read` and the `kind` of `differential.contrasts`."""
    if not isinstance(observation, Counts):
        return partial(observation.values, source), Differences
    if source.size is None:
        observation.warn_without_size()
    return partial(observation.sizing.blocks, source), partial(Ratios, owners=owners)
