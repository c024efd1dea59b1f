"""Which of a model's interventions some rows carry."""

from collections import Counter
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from crl_jax.data.assignments import Table, table_of_labels
from crl_jax.data.parts import split_label

if TYPE_CHECKING:
    from crl_jax.model.generative import Model


def carried(model: "Model", env: Any, n_rows: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the doses (rows, interventions), and (rows,): true with one that was set aside."""
    if env is None:
        raise ValueError("Each row's environment is needed: pass env=.")
    doses, names = env if isinstance(env, Table) else table_of_labels(env, n_rows, None)
    if doses.shape[0] != n_rows:
        raise ValueError(f"X has {n_rows} rows but env has {doses.shape[0]}. They must match.")
    controls, count = model.controls, len(model.labels)
    # The control is first, and all that were set aside are last.
    numbers = dict.fromkeys(model.diagnostics.set_aside, count) | dict.fromkeys(controls, 0)
    numbers |= {label: e for e, label in enumerate(model.labels)}
    # Interventions that only come together are one, under both their names.
    split = {label: split_label(label, model.separator, ()) for label in model.labels}
    seen = Counter(chain(*split.values()))
    twins = {label: own for label, own in split.items() if max(map(seen.__getitem__, own)) == 1}
    numbers = {part: numbers[label] for label, own in twins.items() for part in own} | numbers
    texts, pairs = {str(label): e for label, e in numbers.items()}, []
    for column in np.flatnonzero(doses.sum(0)).tolist():
        parts = split_label(name := names[column], model.separator, ())
        own = [texts.get(str(part)) for part in parts] if model.separator else [None]
        if None in (found := [numbers[name]] if name in numbers else own):
            raise ValueError(
                f"The environment {name!r} was not seen at the fit. Call adapt with its rows, "
                "leave them out, or use transform, which needs no labels."
            )
        pairs += [(column, e) for e in found]
    ends = np.array(pairs, int).reshape(-1, 2).T
    each = doses @ sparse.csr_array((np.ones(len(pairs)), ends), (len(names), count + 1))
    return each[:, 1:count], each[:, [count]].sum(1) > 0
