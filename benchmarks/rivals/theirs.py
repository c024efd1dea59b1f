"""The other methods, as timed processes in their own environment. It imports no crl_jax."""

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData

from benchmarks.rivals.job import Found, Method, serve


def _log_normalize(data: AnnData) -> None:
    """Keep every gene: the screen has fewer than the 2,000 that the usual selection keeps."""
    # Most counts are non-zero, so the dense table is the faster one.
    data.X = data.X.toarray()
    data.obs["log_total"] = np.log(data.X.sum(1))
    sc.pp.normalize_total(data)
    sc.pp.log1p(data)


def mixscape(data: AnnData, control: str, reference: str = "nn", **settings: str) -> Found:
    """Run pertpy's documented calls.

    The cells of a label with under five differential genes are all called non-perturbed. Mixscape
    gives them a posterior of 0 and no score, so they get the control's mean score, which is 0.

    Args:
        reference: What is subtracted from a cell: its nearest controls in its batch ("nn"), or
            the mean of its batch's controls ("split_by").
        settings: For `Mixscape.mixscape`.
    """
    import pertpy

    _log_normalize(data)
    if reference == "nn":
        sc.pp.pca(data)
    tool = pertpy.tl.Mixscape()
    tool.perturbation_signature(
        data, "label", control, split_by="batch", ref_selection_mode=reference
    )
    tool.mixscape(data, "label", control, layer="X_pert", **settings)
    score = pd.Series(0.0, index=data.obs_names)
    for splits in data.uns["mixscape"].values():
        for table in splits.values():
            projection, own = table["pvec"], table["label"] != control
            # In the control's units, so that the cells of different labels can be ranked together.
            score.update((projection[own] - projection[~own].mean()) / projection[~own].std())
    return {"posterior": data.obs["mixscape_class_p_ko"], "score": score}


def perturb_vi(data: AnnData, control: str, factors: int, effects: int, iterations: int) -> Found:
    """Follow perturbVI's workflow. Each factor is a sum of `effects` single genes."""
    import perturbvi

    _log_normalize(data)
    data.obsm["G"] = pd.get_dummies(data.obs["label"], dtype=int)
    screen = perturbvi.load_screen(data, control=control, covariates=["batch", "log_total"])
    fit = perturbvi.fit_screen(
        screen, z_dim=factors, l_dim=effects, max_iter=iterations, verbose=False
    )
    return {"latents": fit.params.mean_z}


if __name__ == "__main__":
    serve(
        {
            # pertpy would import pynndescent in the middle of the analysis.
            "mixscape": Method(mixscape, ("pertpy", "pynndescent"), "pertpy"),
            "perturbvi": Method(perturb_vi, ("perturbvi",), "perturbvi"),
        }
    )
