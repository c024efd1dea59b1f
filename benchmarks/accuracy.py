"""The accuracy tables of docs/results.md, by --suite. A suite resumes where it stopped."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from absl import flags

from benchmarks import properties
from crl_jax import Config
from crl_jax.simulate import Design
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results, cell, markdown
from experiments.runs import run_table

SMALL = Design(d=5, dim_x=20)
ROWS = {
    "The paper's setting": Design(),
    "d = 5, p = 20": SMALL,
    "waves": Design(mixing="waves"),
    "bumps": Design(mixing="bumps"),
    "No shifts, new variances U[3, 6]": Design(shift=(0.0, 0.0), new_variance=(3.0, 6.0)),
    "Noise of 0.3 sd per feature": Design(noise=0.3),
    "n = 500": Design(n=500),
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "Everything but repairs": {},
    "No contrast": {"contrast_weight": 0.0},
    "No likelihood": {"likelihood_weight": 0.0},
    "Contrast alone": {"likelihood_weight": 0.0, "reconstruction_weight": 0.0},
    "No refit under the graph": {"refine": False},
    "A fixed threshold of 0.125": {"edge_threshold": 0.125},
}
Table = Iterator[list[Any]]


def rows(results: Results) -> Table:
    yield ["Data", *(f"{method}: {name}" for method in FLAGS.method for name in ("MCC", "shd"))]
    for name, design in ROWS.items():
        runs = [
            [run_table(results, design, m, s, Config()) for m in FLAGS.method] for s in seeds(5)
        ]
        by_method = zip(*runs, strict=True)
        yield [name, *(c for own in by_method for c in (cell(own, "mcc"), cell(own, "shd", 1)))]


def ablation(results: Results) -> Table:
    """Repairs are off throughout, or they would hide what a part does."""
    names = ["d = 5, p = 20", "No shifts, new variances U[3, 6]", "n = 500"]
    configs = [Config(max_repairs=0, **change) for change in ABLATIONS.values()]
    runs = [
        [[run_table(results, ROWS[name], "hybrid", s, c) for c in configs] for s in seeds(3)]
        for name in names
    ]
    yield ["Variant (MCC, shd)", *names]
    for i, variant in enumerate(ABLATIONS):
        own = [[per_seed[i] for per_seed in per_design] for per_design in runs]
        yield [variant, *(f"{cell(r, 'mcc')}, {cell(r, 'shd', 1)}" for r in own)]


def optima(results: Results) -> Table:
    runs = [run_table(results, SMALL, "hybrid", seed, Config()) for seed in seeds(30)]
    yield ["Seeds", "MCC", "Lowest MCC", "shd"]
    yield [len(runs), cell(runs, "mcc"), f"{min(r['mcc'] for r in runs):.3f}", cell(runs, "shd", 1)]


def linear(results: Results) -> Table:
    design = replace(SMALL, mixing="linear", n=50_000, new_variance=(4.0, 6.0))
    runs = [run_table(results, design, "linear", seed, Config()) for seed in seeds(5)]
    yield ["Seeds", "MCC", "shd"]
    yield [len(runs), cell(runs, "mcc"), cell(runs, "shd", 1)]


SUITES = {
    suite.__name__: suite
    for suite in (
        rows, ablation, optima, linear, properties.targets, properties.imperfect,
        properties.combinations,
    )
}  # fmt: skip


def main() -> None:
    if unknown := set(FLAGS.suite) - set(SUITES):
        raise ValueError(f"Unknown suite {unknown.pop()!r}. Choose from {', '.join(SUITES)}.")
    results = Results(FLAGS.out)
    for name in FLAGS.suite:
        header, *body = SUITES[name](results)
        print(f"\n## {name}\n\n{markdown(header, body)}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_list("suite", list(SUITES), "The tables to build.")
    flags.DEFINE_list("method", ["hybrid", "contrastive"], "The methods of the suite `rows`.")
    FLAGS.set_default("out", "results/accuracy")
    launch(main)
