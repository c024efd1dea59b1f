"""Real sensors with known latents: the light tunnel of the Causal Chambers.

The data is `lt_interventions_standard_v1` (Gamella, Peters and Bühlmann 2025, CC BY 4.0).
"""

import time
from pathlib import Path

import numpy as np
from absl import flags

from crl_jax import CausalRepresentation
from crl_jax.io import readers
from crl_jax.metrics import mcc
from crl_jax.support.results import Record, markdown
from experiments.fits import Fit, recipe_of
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results, cell

FEATURES = ["ir_1", "ir_2", "ir_3", "vis_1", "vis_2", "vis_3", "current", "angle_1", "angle_2"]
COLOURS = ["red", "green", "blue"]
LABELS = ["reference", *(f"{colour}_{level}" for colour in COLOURS for level in ("mid", "strong"))]


def run(folder: Path, method: str, seed: int) -> Record:
    """Fit the seven files. A method that cannot pair `mid` with `strong` is told the pairs."""
    parts = [readers.read_part(folder / f"uniform_{label}.csv", None) for label in LABELS]
    recipe = recipe_of(method)
    labels = LABELS if recipe.searches else [label.split("_")[0] for label in LABELS]
    x, env = readers.rows_of(parts, FEATURES), np.repeat(labels, [part.rows for part in parts])
    start = time.perf_counter()
    model = CausalRepresentation(method=recipe, control="reference", random_state=seed).fit(x, env)
    seconds = time.perf_counter() - start
    z, truth = model.transform(x), readers.rows_of(parts, COLOURS)[0 : len(env)]
    control = env == "reference"
    return {
        "mcc": mcc(truth, z),
        "mcc_control": mcc(truth[control], z[control]),
        "latents": model.latent_names_,
        "edges": model.graph_.size(),
        "verdict": model.diagnostics_.verdict,
        "reasons": model.diagnostics_.reasons,
        "reliability": list(model.diagnostics_.reliability.values()),
        "seconds": seconds,
    }


def main() -> None:
    results, rows = Results(FLAGS.out), []
    for method in FLAGS.method:
        records = [
            results.get(
                {"data": "light_tunnel", **Fit(method).settings(seed)},
                lambda: run(Path(FLAGS.data), method, seed),  # noqa: B023
            )
            for seed in seeds()
        ]
        for record in records:
            print(
                {
                    name: record[name]
                    for name in ("seed", "mcc", "mcc_control", "latents", "verdict")
                }
            )
        rows.append([method, *(cell(records, name) for name in ("mcc", "mcc_control", "edges"))])
    print(markdown(["method", "MCC, all rows", "MCC, control", "edges"], rows))


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder with the uniform_*.csv files.", required=True)
    flags.DEFINE_list("method", ["hybrid", "contrastive"], "The methods to fit.")
    launch(main)
