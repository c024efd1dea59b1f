"""`differential` beside scanpy's Wilcoxon test, on simulated counts and on a real screen."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scanpy
from absl import flags

from crl_jax import CausalRepresentation
from crl_jax.analysis.differential import rates
from crl_jax.analysis.effects import LEVEL
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch, seeds

_GENES, _GUIDES, _CONTROLS = 400, 20, 2000
# A cell's counts, a guide's cells, the spread of a log rate between cells, batches and escapers.
_WORLDS = {
    "plain": (3000, 300, 0.5, 1, 0.0),
    "batches and escapers": (3000, 300, 0.5, 3, 0.25),
    "shallow, few cells": (300, 60, 0.5, 1, 0.0),
    "deep": (30_000, 100, 0.3, 1, 0.0),
    "heavy tails": (800, 300, 0.8, 1, 0.25),
}


def _both(data: anndata.AnnData, control: list[str]) -> pd.DataFrame:
    """Return the table of `differential`, with the q-values of scanpy's test in `wilcoxon`."""
    model = CausalRepresentation(control=control, normalize="counts", random_state=0)
    model.fit(data, env="guide", covariates="batch", size="size")
    table, logs, size = model.differential(data), data.copy(), data.obs["size"].to_numpy()
    logs.X = np.log1p(data.to_df().to_numpy() / size[:, None] * np.median(size))
    guide = data.obs["guide"].astype(str)
    logs.obs["guide"] = guide.mask(guide.isin(control), "control").astype("category")
    more = {"groups": list(table["intervention"].unique()), "reference": "control"}
    scanpy.tl.rank_genes_groups(logs, "guide", method="wilcoxon", tie_correct=True, **more)
    theirs = scanpy.get.rank_genes_groups_df(logs, None).set_index(["group", "names"])["pvals"]
    p = theirs.loc[list(zip(table["intervention"], table["feature"], strict=True))]
    return table.assign(wilcoxon=rates(p.fillna(1).to_numpy()))


def _simulated(seed: int, world: tuple[Any, ...]) -> pd.DataFrame:
    (depth, cells, spread, batches, escape), rng = world, np.random.default_rng(seed)
    env = rng.permutation(np.arange(_GUIDES + 1).repeat([_CONTROLS, *[cells] * _GUIDES]))
    n, shape = len(env), (_GUIDES + 1, _GENES)
    effects = rng.normal(0, 0.4, shape) * (rng.random(shape) < 0.1)
    effects[0] = effects[_GUIDES // 2 + 1 :] = 0
    batch = np.where(rng.random(n) < 0.4, env % batches, rng.integers(batches, size=n))
    logs = effects[env] * (rng.random((n, 1)) >= escape) + rng.normal(0, spread, (n, _GENES))
    logs += rng.normal(0, 0.3, (batches, _GENES))[batch]
    size, base = depth * rng.lognormal(0, 0.4, n), rng.lognormal(0, 1.2, _GENES)
    x = rng.poisson(size[:, None] * base / base.sum() * np.exp(logs))
    obs = {"guide": np.char.mod("%02d", env), "batch": batch.astype(str), "size": 10 * size}
    table = _both(anndata.AnnData(x, pd.DataFrame(obs).rename(index=str)), ["00"])
    true = np.log2(escape + (1 - escape) * np.exp(effects[1:])) * (effects[1:] != 0)
    return table.assign(true=true.ravel())


def _papalexi(seed: int) -> pd.DataFrame:
    """Half of the non-targeting guides pose as interventions. The truth of others is unknown."""
    data = anndata.read_h5ad(Path(FLAGS.data, "papalexi", "papalexi_2021.h5ad"))
    data.obs["batch"], data.obs["size"] = data.obs["bio_rep"], data.to_df().sum(axis=1)
    cells = data.obs.query("perturbation == 'non-targeting'")["guide"].value_counts()
    idle = np.random.default_rng(seed).permutation(cells.index[cells >= 30].tolist()).tolist()
    table = _both(data, idle[::2])
    return table.assign(true=np.where(table["intervention"].isin(idle), 0, np.nan))


def _record(name: str, table: pd.DataFrame) -> Record:
    null, known = table["true"] == 0, table["true"].notna()
    covered = table["true"].between(table["low"], table["high"])[known].mean()
    record: Record = {"data": name, "covered": f"{covered:.1%}"}
    # Where only some are known to be null, any of the others may be as often.
    worth = 1 if known.all() else 1 / null.mean()
    for test, q in (("ours", table["q_value"]), ("Wilcoxon", table["wilcoxon"])):
        share = (
            worth * null.to_numpy()[np.argsort(q.to_numpy())].cumsum() / np.arange(1, len(q) + 1)
        )
        found = (q < LEVEL).sum()
        record[f"{test}: found"], record[f"{test}: false"] = found, f"{share[found - 1]:.1%}"
        record[f"{test}: at 5% false"] = np.flatnonzero(share <= LEVEL).max() + 1
    return record


def _records() -> Iterator[Record]:
    for name, world in _WORLDS.items():
        yield _record(name, pd.concat([_simulated(seed, world) for seed in seeds()]))
    if FLAGS.data:
        yield _record("Papalexi", pd.concat(map(_papalexi, seeds())))


def main() -> None:
    records = list(_records())
    print(markdown(list(records[0]), [list(record.values()) for record in records]))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder with papalexi/.")
    launch(main)
