"""The tables of the wider models: worlds outside the paper's, fitted with the defaults."""

from dataclasses import replace
from typing import Any

from absl import flags

from crl_jax import Config
from crl_jax.simulate import Design
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Record, Results, cell, markdown, verdict_cell
from experiments.runs import run_table

SMALL = Design(d=5, dim_x=50)
CURVED = replace(SMALL, curves="additive", weight=(0.6, 1.2))
PAIRS = replace(SMALL, hits=2, n=5000)
WORLDS = {
    "curved": CURVED,
    "curved_waves": replace(CURVED, mixing="waves"),
    "curved_mlp": replace(CURVED, curves="mlp"),
    "curved_10": replace(CURVED, d=10, dim_x=100),
    **{law: replace(SMALL, noise_law=law) for law in ("skewed", "laplace", "uniform", "student")},
    "two_targets": PAIRS,
    "three_targets": Design(hits=3, n_sets=24, n=5000, mixing="waves"),
    "chained_targets": replace(SMALL, n=5000, targets=(0, (0, 1), (1, 2), (2, 3), (3, 4))),
    "one_pair": replace(SMALL, n=5000, targets=(0, 1, 2, 3, 4, (1, 3))),
    "do": replace(SMALL, intervention="do"),
    "curved_two_targets": replace(CURVED, hits=2, n=5000),
    "curved_skewed": replace(CURVED, noise_law="skewed"),
    # These are at the limits.
    "curved_few_rows": replace(CURVED, n=400),
    "curved_noisy": replace(CURVED, n=3000, noise=0.7),
    "few_sets": replace(PAIRS, n_sets=3),
    "two_targets_few_rows": replace(PAIRS, n=300),
}


def _row(name: str, runs: list[Record]) -> list[Any]:
    def beside(metric: str, digits: int, worst: Any) -> str:
        return (
            f"{cell(runs, metric, digits).split()[0]} ({worst(r[metric] for r in runs):.{digits}f})"
        )

    figures = ("mcc", 3, min), ("shd", 1, max), ("wrong_targets", 1, max), ("seconds", 0, max)
    return [name, *(beside(*figure) for figure in figures), verdict_cell(runs)]


def main() -> None:
    if unknown := set(FLAGS.world) - set(WORLDS):
        raise ValueError(f"Unknown world {unknown.pop()!r}. Choose from {', '.join(WORLDS)}.")
    results = Results(FLAGS.out)
    runs = {
        name: [run_table(results, WORLDS[name], "hybrid", seed, Config()) for seed in seeds(5)]
        for name in FLAGS.world
    }
    header = ["World", "MCC (lowest)", "shd (highest)", "Wrong targets", "Seconds", "Verdicts"]
    print(markdown(header, [_row(*pair) for pair in runs.items()]))


if __name__ == "__main__":
    flags.DEFINE_list("world", list(WORLDS), "The rows to build.")
    FLAGS.set_default("out", "results/wider")
    launch(main)
