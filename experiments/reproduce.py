"""Both of the paper's tables, with every method. Run again, it goes on where it stopped."""

from absl import flags

from crl_jax import Config
from crl_jax.recipes import RECIPES
from crl_jax.simulate import Design
from crl_jax.support.atomic import replacing
from experiments import paper
from experiments.fits import Fit
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results
from experiments.runs import run_balls, run_table

flags.DEFINE_enum("only", None, ["tables", "images"], "Build one of the two.")
FLAGS.set_default("out", "results/reproduce")
_IMAGE_SEEDS = {"hybrid": 3, "contrastive": 3, "vae": 1}


def main() -> None:
    results, config, sections = Results(FLAGS.out), Config(), []
    for setting in paper.PUBLISHED:
        if isinstance(setting, Design) and FLAGS.only != "images":
            title = f"d = {setting.d}, p = {setting.dim_x}"
            records = [run_table(results, setting, m, s, config) for s in seeds(5) for m in RECIPES]
        elif isinstance(setting, int) and FLAGS.only != "tables":
            title = f"{setting} balls"
            records = [
                run_balls(results, setting, 25_000, Fit(method), seed)
                for method, usual in _IMAGE_SEEDS.items()
                for seed in seeds(1 if setting == 10 else usual)
            ]
        else:
            continue
        sections.append(f"## {title}\n\n{paper.table(setting, records)}\n")
        print(sections[-1], flush=True)
    with replacing(f"{FLAGS.out}/tables.md") as path:
        path.write_text("\n".join(sections), "utf-8")


if __name__ == "__main__":
    launch(main)
