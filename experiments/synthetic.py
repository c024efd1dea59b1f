"""The main job: the paper's synthetic table, with our rows beside the published ones."""

from experiments import design_flags, fit_flags, paper
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results
from experiments.runs import TableRun, run_one


def main() -> None:
    (design, mixing), fits = design_flags.design(), fit_flags.fits()
    runs = [TableRun(design, fit, seed, mixing) for seed in seeds() for fit in fits]
    for run in runs[: len(fits)]:
        run.check()
    results = Results(FLAGS.out)
    records = [run_one(results, run, draw=run.seed == runs[0].seed) for run in runs]
    print(f"\nd = {design.d}, p = {design.dim_x}, n = {design.n:,}, {mixing} mixing\n")
    print(paper.table(design, records))


if __name__ == "__main__":
    FLAGS.set_default("method", ["hybrid", "contrastive"])
    launch(main)
