"""What `crl-jax bench` does."""

import sys
from argparse import Namespace

from crl_jax import bench
from crl_jax.cli.outputs import outputs
from crl_jax.io.writers import write_csv
from crl_jax.support.arguments import check_choice, check_integer
from crl_jax.support.own_code import resolve

_FILES = ("fits.csv", "summary.md", "summary.tex", "summary.png")


def run_bench(arguments: Namespace) -> None:
    check_integer("seeds", arguments.seeds, 1, 100_000)
    # As `python -m` does, so that a method can be in this folder.
    sys.path.append("")
    labelled = [text.rpartition("=") for text in arguments.method]
    methods = {label or name: resolve(name) for label, _, name in labelled}
    if len(methods) < len(labelled):
        raise ValueError("Two methods have one label. Write --method=LABEL=NAME,...")
    if arguments.against is not None:
        check_choice("against", arguments.against, list(methods))
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    more = {"worlds": arguments.world, "out": arguments.out, "data": arguments.data}
    table = bench.run(methods, arguments.suite, seeds, **more)
    summaries = [bench.summarise(table, arguments.against, by) for by in ("world", ())]
    text = "\n\n".join(summary.to_markdown() for summary in summaries)
    print(text)
    if arguments.out is None:
        return
    # These follow from results.jsonl, so replacing them loses nothing.
    with outputs(arguments.out, _FILES, overwrite=True) as paths:
        fits, markdown, latex, figure = paths.values()
        write_csv(fits, table.assign(reasons=table["reasons"].map(" ".join, na_action="ignore")))
        markdown.write_text(text + "\n", "utf-8")
        latex.write_text("\n".join(summary.to_latex() for summary in summaries), "utf-8")
        bench.plot(table).savefig(figure, dpi=150)
