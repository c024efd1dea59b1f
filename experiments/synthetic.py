"""The main job: the paper's synthetic table, with our rows beside the published ones."""

from absl import flags

from crl_jax.checks import check_choice
from crl_jax.config import METHODS
from experiments import design_flags, paper
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results
from experiments.runs import run_table

flags.DEFINE_list("method", ["hybrid", "contrastive"], f"Any of {', '.join(METHODS)}.")


def main() -> None:
    design, config, chosen = design_flags.design(), design_flags.config(), seeds()
    for method in FLAGS.method or [None]:
        check_choice("method", method, METHODS)
    results = Results(FLAGS.out)
    records = [
        run_table(results, design, method, seed, config, draw=seed == chosen[0])
        for seed in chosen
        for method in FLAGS.method
    ]
    print(f"\nd = {design.d}, p = {design.dim_x}, n = {design.n:,}, {design.mixing} mixing\n")
    print(paper.table(design, records))


if __name__ == "__main__":
    launch(main)
