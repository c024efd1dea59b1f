"""Two real CRISPR screens, judged by what is known of them without any ground truth.

They are the `sceptre` package's subset of Papalexi et al. (Nature Genetics 2021), and 23 genes of
Norman et al. (Science 2019). A seed chooses which controls pose as interventions.
"""

import time
from itertools import combinations
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from absl import flags

from crl_jax import CausalRepresentation
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Record, markdown

INTERFERON = ("IFNGR1", "IFNGR2", "JAK2", "STAT1")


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
    kin = np.array([family[a] == family[b] for a, b in pairs])
    shared = np.array([targets[a] is not None and targets[a] == targets[b] for a, b in pairs])
    return record | {
        "within": round(shared[kin].mean(), 3),
        "across": round(shared[~kin].mean(), 3),
    }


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
    first, second = model.targets_["CEBPB"], model.targets_["CEBPE"]
    return record | {"CEBPB with CEBPE": first is not None and first == second}


def main() -> None:
    for run in (papalexi, norman):
        records = [{"seed": seed, **run(Path(FLAGS.data), seed)} for seed in seeds()]
        print(markdown(list(records[0]), [list(record.values()) for record in records]), end="\n\n")


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder with papalexi/ and norman/.", required=True)
    launch(main)
