"""The graph from mean shifts: on simulated screens, and on two real ones and their parts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from absl import flags

from crl_jax import CausalRepresentation, metrics
from crl_jax.bench.dataset import simulated
from crl_jax.bench.suites import SCREEN
from crl_jax.simulate import Design
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch, seeds
from experiments.real_screens import INTERFERON

# A tenth of the spread. The context is then all that the control varies by, so `signal` is lower.
_FAINT = replace(SCREEN, variance=(0.005, 0.015), signal=0.22)
_UNCUT = replace(SCREEN, intervention="uncut")
WORLDS = {
    "faint": _FAINT,
    "uncut": _UNCUT,
    "pure shifts": replace(SCREEN, intervention="shift"),
    "faint, no edges": replace(_FAINT, degree=0.0),
    "uncut, no edges": replace(_UNCUT, degree=0.0),
    "faint, dense": replace(_FAINT, density=1.0),
    "uncut, dense": replace(_UNCUT, density=1.0),
}


def _model(control: Any, seed: int) -> CausalRepresentation:
    return CausalRepresentation(control=control, normalize="counts", random_state=seed)


def one_fit(design: Design, seed: int) -> Record:
    """Score a default fit. An edge is judged by the interventions at its ends."""
    data = simulated(design, seed)
    model = _model(0, seed).fit(data.rows.x, data.env, covariates=data.rows.covariates)
    z = model.transform(data.test.x, covariates=data.test.covariates)
    found = metrics.evaluate(
        data.test.z, z, data.adjacency, model.adjacency_, model.edge_scores_, 1
    )
    node = (model.target_matrix_.T @ (1 * data.target_matrix)).argmax(1)
    true = data.adjacency[np.ix_(node, node)][model.adjacency_ != 0] != 0
    return {"mcc": found["mcc"], "shd": found["shd"], "edges": len(true), "false": (~true).sum()}


def _simulated() -> Iterator[Record]:
    for name in FLAGS.worlds:
        fits = pd.DataFrame([one_fit(WORLDS[name], seed) for seed in seeds()])
        yield {
            "world": name,
            "MCC": f"{fits['mcc'].mean():.3f}",
            "SHD": f"{fits['shd'].mean():.1f}",
            "worst SHD": int(fits["shd"].max()),
            "edges": int(fits["edges"].sum()),
            "false": int(fits["false"].sum()),
            "fits with a false edge": f"{(fits['false'] > 0).sum()} of {len(fits)}",
        }


def edges_by_gene(model: CausalRepresentation, genes: dict[str, str]) -> pd.DataFrame:
    """Return `edges_`, with each latent named by the gene of its clearest intervention."""
    found = model.effects_.assign(latent=pd.Series(model.targets_)).dropna(subset="latent")
    clearest = (found["effect"] ** 2 * found["rows"]).groupby(found["latent"]).idxmax()
    names = {model.latent_names_[int(j)]: genes.get(e, e) for j, e in clearest.items()}
    names = {k: "interferon" if gene in INTERFERON else gene for k, gene in names.items()}
    return model.edges_.replace({"cause": names, "effect": names})


def papalexi(data: anndata.AnnData, env: str, rows: Any = slice(None)) -> pd.DataFrame:
    """Return the edges of a fit on these `rows`, by "guide" or by "perturbation"."""
    model = _model("NT*" if env == "guide" else "non-targeting", 0)
    model.fit(data[rows], env=env, covariates="bio_rep")
    return edges_by_gene(model, dict(zip(data.obs[env], data.obs["perturbation"], strict=True)))


def _directed(edges: pd.DataFrame) -> set[tuple[str, str]]:
    return {(e.cause, e.effect) for e in edges.itertuples() if e.evidence != "undirected"}


def _parts() -> Iterator[Record]:
    data = anndata.read_h5ad(Path(FLAGS.data, "papalexi", "papalexi_2021.h5ad"))
    replicate = data.obs["bio_rep"].to_numpy(str)
    parts = {"all": replicate != ""} | {name: replicate == name for name in np.unique(replicate)}
    for env in ("guide", "perturbation"):
        for name, rows in parts.items():
            edges = papalexi(data, env, rows)
            directed = edges["evidence"] != "undirected"
            shown = "{0.cause} → {0.effect} ({0.weight:.2f}, {0.stability:.2f})".format
            related = "{0.cause} – {0.effect}".format
            yield {
                "by": env,
                "cells": name,
                "edges (weight, stability)": "; ".join(map(shown, edges[directed].itertuples())),
                "undirected": "; ".join(map(related, edges[~directed].itertuples())),
            }


def _halves() -> Iterator[Record]:
    data = anndata.read_h5ad(Path(FLAGS.data, "papalexi", "papalexi_2021.h5ad"))
    table = pd.read_csv(Path(FLAGS.data, "norman", "norman_cells.tsv.gz"), sep="\t")
    arm, lane, size = table.pop("arm"), table.pop("gemgroup").astype(str), table.pop("total_umi")

    def norman(rows: np.ndarray) -> pd.DataFrame:
        more = {"covariates": lane[rows], "size": size[rows]}
        return edges_by_gene(_model("NTC", 0).fit(table[rows], arm[rows], **more), {})

    fits: dict[str, tuple[Any, int]] = {
        "Papalexi by guide": (lambda rows: papalexi(data, "guide", rows), len(data)),
        "Papalexi by gene": (lambda rows: papalexi(data, "perturbation", rows), len(data)),
        "Norman": (norman, len(table)),
    }
    for name, (fit, n) in fits.items():
        counts = np.zeros(3, int)
        for seed in seeds():
            half = np.random.default_rng(seed).random(n) < 0.5
            a, b = _directed(fit(half)), _directed(fit(~half))
            counts += len(a) + len(b), 2 * len(a & b), 2 * len(a & {edge[::-1] for edge in b})
        names = "edges in all halves", "also in the other half", "reversed there"
        yield {"screen": name} | dict(zip(names, counts.tolist(), strict=True))


_TABLES = {"simulated": _simulated, "parts": _parts, "halves": _halves}


def main() -> None:
    if not FLAGS.data and set(FLAGS.only) != {"simulated"}:
        raise ValueError("The real screens need --data. Or pass --only=simulated.")
    for name in FLAGS.only:
        records = list(_TABLES[name]())
        print(markdown(list(records[0]), [list(record.values()) for record in records]), end="\n\n")


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder with papalexi/ and norman/.")
    flags.DEFINE_multi_enum("only", list(_TABLES), list(_TABLES), "The tables to make.")
    flags.DEFINE_multi_enum("worlds", list(WORLDS), list(WORLDS), "The simulated ones.")
    launch(main)
