"""Time and peak memory of `crl-jax fit --annotate` and `transform` on a large dense AnnData."""

import tempfile
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import zarr
from absl import flags

from benchmarks.process import measure
from crl_jax.support.results import markdown
from experiments.launch import FLAGS, launch

flags.DEFINE_list("rows", ["10000", "40000"], "Of each file.")
flags.DEFINE_integer("genes", 20_000, "Of every file.")
flags.DEFINE_list("stores", ["h5ad", "zarr"], "The formats to try.")
_LATENTS, _BLOCK = 4, 500
_COMMAND = "-c", "import sys; from crl_jax.cli import main; sys.exit(main())"


def write(path: Path, rows: int, genes: int) -> None:
    """Write noisy mixtures of latents, each of which one environment shifts and narrows."""
    rng = np.random.default_rng(0)
    env, mixing = rng.integers(_LATENTS + 1, size=rows), rng.normal(size=(_LATENTS, genes))
    z = rng.normal(size=(rows, _LATENTS))
    z = np.where(env[:, None] == np.arange(1, _LATENTS + 1), 2 + z / 2, z)
    cells = anndata.AnnData(
        obs=pd.DataFrame({"env": env}, [f"cell{i}" for i in range(rows)]),
        var=pd.DataFrame(index=[f"gene{j}" for j in range(genes)]),
    )
    if path.suffix == ".zarr":
        cells.write_zarr(path)
        group = zarr.open_group(path, use_consolidated=False)
        shape, chunks = (rows, genes), (_BLOCK, 1000)
        x = group.create_array("X", shape=shape, chunks=chunks, dtype="f4", overwrite=True)
    else:
        cells.write_h5ad(path)
        x = h5py.File(path, "r+").create_dataset("X", (rows, genes), "f4")
    x.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    for top in range(0, rows, _BLOCK):
        signal = z[top : top + _BLOCK] @ mixing
        x[top : top + _BLOCK] = signal + rng.standard_normal(signal.shape, np.float32)


def main() -> None:
    table = []
    for store in FLAGS.stores:
        for rows in map(int, FLAGS.rows):
            with tempfile.TemporaryDirectory() as folder:
                write(data := Path(folder, f"cells.{store}"), rows, FLAGS.genes)
                fit = "fit", data, "--annotate", f"--out={folder}"
                transform = (
                    "transform",
                    f"{folder}/model.safetensors",
                    data,
                    f"--out={folder}/z.csv",
                )
                for command in (fit, transform):
                    run = measure(*_COMMAND, *map(str, command))
                    table.append(
                        [store, rows, command[0], round(run.seconds), f"{run.gigabytes:.2f}"]
                    )
    print(markdown(["store", "rows", "command", "seconds", "GB"], table))


if __name__ == "__main__":
    launch(main)
