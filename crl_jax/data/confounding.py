"""Interventions whose effect cannot be told from a covariate's."""

import numpy as np

from crl_jax.data.covariates import Covariates
from crl_jax.data.environments import Environments
from crl_jax.data.source import Source
from crl_jax.data.within import Within

# As if no more than 20 rows showed what the batch does.
_MOST_LEVERAGE = 0.05


def confounding_warnings(
    covariates: Covariates, source: Source, environments: Environments
) -> list[str]:
    """Name the interventions whose covariates are met in no other way, by covariate."""
    within, owners = Within(source.design, environments.rows), np.array(covariates.owners)
    hidden = np.abs(within.hidden).max(1) > 1e-3
    culprit = owners[np.abs(np.where(hidden[:, None], within.hidden, within.gaps)).argmax(1)]
    unclear = hidden | (within.leverage > _MOST_LEVERAGE + 1 / environments.sizes[1:])
    warnings = []
    for name in dict.fromkeys(culprit[unclear].tolist()):
        labels = [environments.labels[1 + e] for e in np.flatnonzero(unclear & (culprit == name))]
        shown = ", ".join(map(repr, labels[:50])) + (", …" if len(labels) > 50 else "")
        warnings.append(
            f"Confounded with the covariate {name!r}: {shown}. Hardly any rows of one environment "
            "link their batch to the control's, so their effect may be the batch's. Add controls "
            "to every batch."
        )
    return warnings
