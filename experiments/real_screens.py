"""Two real CRISPR screens, judged by what is known of them without any ground truth.

They are the `sceptre` package's subset of Papalexi et al. (Nature Genetics 2021), and 23 genes of
Norman et al. (Science 2019). A seed chooses which controls pose as interventions.
"""

import time
from itertools import combinations
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from absl import flags
from scipy import sparse

from crl_jax import CausalRepresentation
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch, seeds

INTERFERON = ("IFNGR1", "IFNGR2", "JAK2", "STAT1")


def thinned(counts: Any, rows: np.ndarray, share: float, rng: np.random.Generator) -> Any:
    """Keep each of the sparse `counts` in the true ones of `rows` with the chance `share`."""
    counts = sparse.csr_array(counts, copy=True)
    chosen = rows.repeat(np.diff(counts.indptr))
    counts.data[chosen] = rng.binomial(counts.data[chosen].astype(int), share)
    counts.eliminate_zeros()
    return counts


def _loadings(model: CausalRepresentation, x: np.ndarray, size: Any, env: Any, z: Any) -> float:
    """Return the least correlation of a latent's loadings with the mean change in its cells.

    The change under an intervention that lowers the latent counts with the opposite sign.
    """
    logs, env = np.log1p(x / np.asarray(size)[:, None] * np.median(size)), np.asarray(env)
    logs -= logs[np.isin(env, np.asarray(model.control))].mean(0)
    changes = np.zeros(model.loadings_.shape[::-1])
    for label, j in model.targets_.items():
        if j is not None:
            changes[j] += np.sign(z[env == label, j].mean()) * logs[env == label].sum(0)
    pairs = zip(model.loadings_.to_numpy().T, changes, strict=True)
    return round(min(np.corrcoef(*pair)[0, 1] for pair in pairs), 2)


def _common(model: CausalRepresentation, posing: list[str], start: float) -> Record:
    found = model.effects_.q_value < 0.05
    placed = pd.Series(model.targets_).notna()
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "act": int(found.drop(posing).sum()),
        "placed": int(placed.drop(posing).sum()),
        "of": len(found) - len(posing),
        "controls that act": int((found | placed)[posing].sum()),
        "controls": len(posing),
        "latents": len(model.latent_names_),
        "claims": " ".join(model.diagnostics_.claims.values()),
    }


def papalexi(folder: Path, seed: int) -> Record:
    """Fit by guide, without the genes, and with two thirds of the idle guides as the control."""
    data = anndata.read_h5ad(folder / "papalexi" / "papalexi_2021.h5ad")
    guides = data.obs.groupby("guide", observed=True)["perturbation"].agg(["first", "size"])
    gene = guides["first"][guides["size"] >= 30].astype(str)
    idle = np.random.default_rng(seed).permutation(gene.index[gene == "non-targeting"]).tolist()
    control, posing = idle[: 2 * len(idle) // 3], idle[2 * len(idle) // 3 :]
    start = time.perf_counter()
    model = CausalRepresentation(control=control, normalize="counts", random_state=seed)
    record = _common(model.fit(data, env="guide", covariates=["bio_rep"]), posing, start)
    family, targets = gene.replace(dict.fromkeys(INTERFERON, "interferon")), model.targets_
    pairs = list(combinations(model.effects_.query("q_value < 0.05").index, 2))
    x = data.X.toarray()
    kin = np.array([family[a] == family[b] for a, b in pairs])
    shared = np.array([targets[a] is not None and targets[a] == targets[b] for a, b in pairs])
    return record | {
        "within": round(shared[kin].mean(), 3),
        "across": round(shared[~kin].mean(), 3),
        "loadings": _loadings(model, x, x.sum(1), data.obs["guide"], model.transform(data)),
    }


def depth(folder: Path, seed: int) -> Record:
    """Thin one of Papalexi's idle guides beside a control of the others, then thin that control."""
    data, rng = (
        anndata.read_h5ad(folder / "papalexi" / "papalexi_2021.h5ad"),
        np.random.default_rng(seed),
    )
    guide, batch = data.obs["guide"].to_numpy(str), data.obs["bio_rep"].to_numpy(str)
    idle = np.unique(guide[data.obs["perturbation"] == "non-targeting"]).tolist()
    posing = idle.pop(seed % len(idle))
    model = CausalRepresentation(control=idle, normalize="counts", random_state=seed)
    record: Record = {"guide": posing}
    for share in (0.25, 0.5):
        model.fit(thinned(data.X, guide == posing, share, rng), guide, covariates=batch)
        record[f"q at {share:.0%}"] = round(model.effects_.q_value[posing], 3)
    control = np.isin(guide, idle)
    z = model.transform(thinned(data.X, control, 0.3, rng), covariates=batch)[control]
    return record | {"control's mean at 30%": round(np.abs(z.mean(0)).max(), 3)}


def norman(folder: Path, seed: int) -> Record:
    """Fit with the lanes and the cells' totals, beside 15 groups of 300 controls."""
    table = pd.read_csv(folder / "norman" / "norman_cells.tsv.gz", sep="\t")
    env, posing = table.pop("arm").to_numpy(object), [f"controls_{i}" for i in range(15)]
    chosen = np.random.default_rng(seed).choice(np.flatnonzero(env == "NTC"), 15 * 300, False)
    env[chosen] = np.repeat(posing, 300)
    lanes, size = table.pop("gemgroup").astype(str).to_frame(), table.pop("total_umi")
    start = time.perf_counter()
    model = CausalRepresentation(control="NTC", normalize="counts", random_state=seed)
    record = _common(model.fit(table, env, covariates=lanes, size=size), posing, start)
    z = model.transform(table, covariates=lanes, size=size)
    first, second = model.targets_["CEBPB"], model.targets_["CEBPE"]
    return record | {
        "CEBPB with CEBPE": first is not None and first == second,
        "loadings": _loadings(model, table.to_numpy(), size, env, z),
    }


_RUNS = {"papalexi": papalexi, "norman": norman, "depth": depth}


def main() -> None:
    for run in (_RUNS[name] for name in FLAGS.only):
        records = [{"seed": seed, **run(Path(FLAGS.data), seed)} for seed in seeds()]
        print(markdown(list(records[0]), [list(record.values()) for record in records]), end="\n\n")


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder with papalexi/ and norman/.", required=True)
    flags.DEFINE_multi_enum("only", list(_RUNS), list(_RUNS), "The tables to make.")
    launch(main)
