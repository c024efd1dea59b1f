"""The `crl-jax` command: its arguments and exit codes. `commands` does the work."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from crl_jax import __version__

_EXIT_CODES = (
    "Exit codes: 0 done, whatever the verdict; 1 training diverged; 2 bad input; 130 interrupted."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def _count(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a known encoding") from None
    return text


def _character(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "point": "."}.get(text, text)
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one mark, tab or space")
    return text


def _line(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 10_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 10000")
    return int(text)


def _add_table_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how the tables were saved").add_argument
    add(
        "--encoding",
        type=_encoding,
        default="utf-8",
        metavar="NAME",
        help="of text, such as cp1252 or utf-16 (default utf-8)",
    )
    for flag, marks, what in (
        ("--decimal", list(".,"), "the decimal mark: . or ,"),
        ("--thousands", list("., '"), "the mark for thousands: . or , or ' or space"),
        ("--delimiter", None, "what separates the columns, such as ; or tab or space"),
    ):
        add(flag, type=_character, choices=marks, metavar="MARK", help=what)
    add("--header", type=_line, metavar="N", help="the line or row of the column names")
    add("--sheet", metavar="NAME", help="a workbook's sheet, by its name or its number from 1")


def _add_bench_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--suite",
        type=_names,
        default=["quick"],
        metavar="A,B",
        help="quick (default), paper, wider, screens, broken, random or outside",
    )
    add(
        "--method",
        type=_names,
        default=["hybrid", "lscale", "ica"],
        metavar="A,LABEL=B",
        help="hybrid, contrastive, vae, linear, lscale, pca, ica, varimax or package.module:name "
        "(default hybrid,lscale,ica)",
    )
    add("--world", type=_names, metavar="A,B", help="only these worlds of the suites")
    add("--seeds", type=int, default=5, help="how many (default 5)")
    add("--first_seed", type=int, default=0, help="default 0")
    add(
        "--against",
        metavar="LABEL",
        help="the method that others are paired with (default: the first)",
    )
    add("--data", type=Path, metavar="DIR", help="of the suite outside (default: CRL_JAX_DATA)")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="for the tables and the figure. A stopped run resumes",
    )


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="crl-jax",
        description="Latent causal variables and their graph, from a control and interventions.",
        epilog=_EXIT_CODES,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, out: str, writes: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )
        sub.add_argument("--out", type=Path, required=writes, metavar=out, help="where to write")
        sub.add_argument("--overwrite", action="store_true", help="replace existing outputs")
        return sub

    summary = "Compare methods on worlds whose truth is known."
    _add_bench_flags(
        commands.add_parser("bench", help=summary, description=summary, allow_abbrev=False)
    )

    add = command("simulate", "Write a data set whose truth is known.", "DIR").add_argument
    add("--d", type=int, default=10, help="latents (default 10)")
    add("--dim_x", type=int, help="features (default 10 per latent)")
    add("--n", type=int, default=10_000, help="rows per environment (default 10000)")
    add("--mixing", default="mlp", help="mlp (default), linear, waves, saturating and more")
    add("--intervention", default="perfect", help="perfect (default), soft, shift or do")
    add("--curves", default="none", help="of the mechanisms: none (default), additive or mlp")
    add(
        "--noise_law",
        default="gaussian",
        help="gaussian (default), skewed, laplace, student, uniform or exponential",
    )
    add("--hits", type=int, default=1, help="the most targets of an intervention (default 1)")
    add("--n_sets", type=int, help="interventions, if hits is above 1 (default 2 per latent)")
    add("--noise", type=float, default=0.0, help="in standard deviations of each feature")
    add("--seed", type=int, default=0, help="default 0")

    fit = command("fit", "Fit a model, and write its latents, graph and report.", "DIR")
    transform = command(
        "transform", "Write the latents of new rows, as CSV. It adapts to a new batch.", "FILE"
    )
    suggest = command("suggest", "Rank what to run next, or what leads to a goal.", "FILE", False)
    for sub in (transform, suggest):
        sub.add_argument("model", type=Path, metavar="MODEL", help="a model.safetensors")
    for sub in (fit, transform):
        sub.add_argument(
            "data",
            type=Path,
            nargs="+",
            metavar="DATA",
            help="one table with a column of labels, or one file or image folder per environment "
            "(CSV, TSV, either gzipped, xlsx, Parquet, npz, h5ad, h5mu, zarr)",
        )
    add = suggest.add_argument
    add("--goal", type=Path, nargs="+", default=[], metavar="DATA", help="rows of a wanted state")
    add("--label", help="of the goal's rows, if the file holds others too")
    add(
        "--size",
        dest="most",
        type=int,
        metavar="N",
        help="the most interventions at once (default 2)",
    )
    for sub in (fit, transform, suggest):
        _add_table_flags(sub)
        add, default = sub.add_argument, "" if sub is fit else " (default: as at the fit)"
        add(
            "--env",
            metavar="COLUMN",
            help="the labels (default: environment or env), or a table of interventions: an entry "
            "of obsm, or a modality",
        )
        add(
            "--interventions",
            type=_names,
            metavar="A,B",
            help="columns or patterns that hold 0, 1 or a dose, in place of labels",
        )
        for flag, what in (
            ("--covariates", "columns to remove: text as batches, numbers as quantities"),
            ("--batches", "covariates that are batches even if they hold numbers"),
        ):
            add(flag, type=_names, action="extend", default=[], metavar="A,B", help=what + default)
        add(
            "--totals" if sub is suggest else "--size",
            dest="size",
            metavar="COLUMN",
            help=f"each row's total count over all genes{default}",
        )
        add("--layer", metavar="NAME", help=f"a layer, raw, or an array of an npz file{default}")
    add = fit.add_argument
    add(
        "--control",
        action="append",
        default=[],
        metavar="LABEL",
        help="the control's label (default 0). To pool several, repeat it, or give A,B or 'NT*'",
    )
    add("--annotate", action="store_true", help="also write a copy of the AnnData with the results")
    add("--genes", metavar="COLUMN", help="the gene that each row's guide is aimed at")
    add(
        "--no_figures",
        dest="figures",
        action="store_false",
        help="leave out the SVG files and their tables",
    )
    add("--features", type=_names, metavar="A,B", help="columns or patterns such as 'ir_*'")
    add("--method", default="hybrid", help="hybrid (default), contrastive, vae or linear")
    add("--intervention", default="perfect", help="your assumption: perfect (default) or imperfect")
    add("--mechanisms", default="auto", help="auto (default), linear or nonlinear")
    add(
        "--max_targets",
        type=_count,
        default="auto",
        help="the most latents that one intervention may hit: auto (default) or a number",
    )
    add("--separator", metavar="TEXT", help="what joins interventions in a label, such as + in A+B")
    for kind in ("required", "forbidden"):
        add(
            f"--{kind}_edges",
            type=_names,
            action="extend",
            metavar="A:B,...",
            help=f"{kind} edges, as labels with the cause first",
        )
    add("--n_latents", type=_count, default="auto", help="auto (default) or a number")
    add(
        "--n_context",
        type=_count,
        default="auto",
        help="untouched latents: auto (default) or a number",
    )
    add("--normalize", default="none", help="none (default), log or counts")
    add("--encoder", default="auto", help="auto (default), mlp, conv or keypoint")
    add("--n_restarts", type=int, default=3, help="networks to train (default 3)")
    add("--config", type=_names, default=[], metavar="NAME=VALUE,...", help="fields of Config")
    add("--seed", "--random_state", dest="random_state", type=int, default=0, help="default 0")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    arguments = _parser().parse_args(argv)
    # A label that the terminal cannot show must not fail a finished fit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Imported late, so that --help does not wait for JAX.
        from crl_jax.cli import commands
        from crl_jax.fitting.trainer import DivergenceError

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            try:
                commands.run(arguments)
            except (ValueError, OSError, DivergenceError) as error:
                print(f"error: {error}", file=sys.stderr)
                return 1 if isinstance(error, DivergenceError) else 2
    except KeyboardInterrupt:
        return 130
    return 0
