"""The main job: the paper's synthetic table, with our rows beside the published ones."""

from collections.abc import Iterator

from crl_jax.support.results import Record
from experiments import design_flags, fit_flags, paper
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results
from experiments.runs import TableRun, run_one


def main() -> None:
    (design, mixing), fits = design_flags.design(), fit_flags.fits()
    runs = [TableRun(design, fit, seed, mixing) for seed in seeds() for fit in fits]
    for run in runs[: len(fits)]:
        run.check()
    results, records = Results(FLAGS.out), list[Record]()

    def methods() -> Iterator[list[Record]]:
        """The methods of a seed share its data, so each one's runs end in the last seed."""
        for place, run in enumerate(runs):
            records.append(run_one(results, run, draw=run.seed == runs[0].seed))
            if run.seed == runs[-1].seed:
                yield records[place % len(fits) :: len(fits)]

    print(f"d = {design.d}, p = {design.dim_x}, n = {design.n:,}, {mixing} mixing\n")
    for line in paper.lines(design, methods()):
        print(line, flush=True)


if __name__ == "__main__":
    FLAGS.set_default("method", ["hybrid", "contrastive"])
    launch(main)
