"""The tables of the results page that come from the bench, by --table."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from absl import flags

from crl_jax import CausalRepresentation, Config, bench
from crl_jax.bench.random_designs import TROUBLES
from crl_jax.simulate import Design
from crl_jax.support.results import markdown
from experiments import paper
from experiments.launch import FLAGS, launch, seeds
from experiments.results import verdict_cell

SUITES = ("quick", "paper", "wider", "screens", "broken", "random", "outside")
_RIVALS = {"lscale": "LSCALE-I", "ica": "ICA", "varimax": "Varimax"}
_ABLATIONS: dict[str, dict[str, Any]] = {
    "Everything but repairs": {},
    "No contrast": {"contrast_weight": 0.0},
    "No likelihood": {"likelihood_weight": 0.0},
    "Contrast alone": {"likelihood_weight": 0.0, "reconstruction_weight": 0.0},
    "No refit under the graph": {"refine": False},
}


def _run(methods: Any, suite: str, folder: str | None = None, **more: Any) -> pd.DataFrame:
    chosen = range(FLAGS.first_seed, FLAGS.first_seed + 40) if suite == "random" else seeds(3)
    return bench.run(methods, suite, chosen, out=Path(FLAGS.out, folder or suite), **more)


def _suite(name: str) -> pd.DataFrame:
    return _run(["hybrid", *_RIVALS], name)


def _pair(fits: pd.DataFrame) -> str:
    means = fits["mcc"].mean(), fits["shd"].mean()
    return "{:.3f} / {:.1f}".format(*means).removesuffix(" / nan")


def _share(flagged: pd.Series) -> str:
    return f"{flagged.sum()} of {flagged.count()}"


def _rows(title: str, groups: Iterable[tuple[Any, pd.DataFrame]]) -> str:
    rows = []
    for name, fits in groups:
        own = fits[fits["method"] == "hybrid"]
        verdicts = verdict_cell(own.dropna(subset="verdict").to_dict("records"))
        if wrong := (own["wrong"] & (own["verdict"] == "ok")).sum():
            verdicts += f"; {wrong} wrong but ok"
        rows.append(
            [name, f"{own['ceiling'].mean():.3f}", _pair(own)]
            + [f"{own['mcc'].min():.3f} / {own['shd'].max():.0f}", _share(own["solved"]), verdicts]
            + [
                f"{own['cpu_seconds'].mean():.0f}",
                *(_pair(fits[fits["method"] == m]) for m in _RIVALS),
            ]
        )
    header = [title, "Ceiling", "Default", "Its worst", "Solved", "Verdicts", "Seconds"]
    return markdown([*header, *_RIVALS.values()], rows)


def suite() -> str:
    return _rows("World", _suite(FLAGS.table).groupby("world", sort=False))


def random() -> str:
    table, usual = _suite("random"), Design()
    designs = {seed: bench.designs("random", seed)["random"] for seed in table["seed"].unique()}
    has = pd.DataFrame(
        {
            name: [getattr(designs[s], name) != getattr(usual, name) for s in table["seed"]]
            for name in TROUBLES
        }
    )
    count = has.sum(axis=1)
    groups = {"All": count >= 0, "Up to two troubles": count <= 2, "Three or more": count > 2}
    groups |= {f"With {name}": has[name] for name in TROUBLES}
    missed = table[(table["method"] == "hybrid") & table["wrong"]]
    rows = [
        [fit.seed, fit.design, f"{fit.ceiling:.3f}", f"{fit.mcc:.3f} / {fit.shd:.0f}", fit.verdict]
        for fit in missed.itertuples()
    ]
    return "\n\n".join(
        [
            _rows("Worlds", ((name, table[own]) for name, own in groups.items() if own.any())),
            "The wrong fits:",
            markdown(["Seed", "Design", "Ceiling", "Default", "Verdict"], rows),
        ]
    )


def screens() -> str:
    table = _suite("screens")
    ours = table[table["method"] == "hybrid"].groupby("world", sort=False)
    means = ours[["latents", "wrong_targets", "responders", "false_discoveries"]].mean()
    rows = [
        [world, f"{d:.1f}", f"{wrong:.1f}", f"{area:.3f}".replace("nan", ""), f"{false:.1%}"]
        for world, d, wrong, area, false in means.itertuples()
    ]
    header = ["World", "Latents, of 6", "Wrong targets", "Responders' AUROC", "Idle with q < 0.05"]
    return f"{suite()}\n\n{markdown(header, rows)}"


def verdict() -> str:
    table = pd.concat(map(_suite, SUITES)).query("method == 'hybrid'")
    rows = []
    for name, fits in [*table.groupby("suite", sort=False), ("All", table)]:
        ok, wrong = fits["verdict"] == "ok", fits["wrong"]
        named = fits["named"][wrong].dropna()
        shares = ok[wrong], ~ok[fits["solved"]], named
        rows.append([name, len(fits), *(_share(one) if len(one) else "" for one in shares)])
    header = ["Suite", "Fits", "Wrong but ok", "Solved but not ok", "Wrong, with the cause named"]
    return markdown(header, rows)


def baselines() -> str:
    designs, forms = (
        bench.designs("paper"),
        {"shd_top_k": ".1f", "auroc": ".3f", "mcc": ".3f", "r2": ".3f"},
    )
    table = pd.concat(
        [
            _run(
                ["contrastive", "vae", "linear"],
                "paper",
                "baselines",
                worlds=["paper_5", "paper_10"],
            ),
            _run(["contrastive"], "paper", "baselines", worlds=["no_shifts"]),
        ]
    )
    rows = []
    for (world, method), fits in table.groupby(["world", "method"], sort=False):
        theirs = paper.PUBLISHED.get(designs[world], {}).get(method, "").split(", ")
        cells = [f"{fits[name].mean():{form}}" for name, form in forms.items()]
        if theirs[0]:
            cells = [f"{a} ({b.split()[0]})" for a, b in zip(cells, theirs, strict=True)]
        rows.append(
            [
                world,
                method,
                *cells,
                f"{fits['shd'].mean():.1f}",
                f"{fits['cpu_seconds'].mean():.0f}",
            ]
        )
    return markdown(["World", "Method", "shd_top_k", "AUROC", "MCC", "R²", "SHD", "Seconds"], rows)


def ablation() -> str:
    """Repairs and wider models are off throughout, or they would hide what a part does."""
    methods = {
        name: CausalRepresentation(
            mechanisms="linear", max_targets=1, config=Config(max_repairs=0, **change)
        )
        for name, change in _ABLATIONS.items()
    }
    table = _run(methods, "paper", "ablation", worlds=["no_shifts", "few_rows"])
    rows = [
        [name, *(_pair(own) for _, own in fits.groupby("world", sort=False))]
        for name, fits in table.groupby("method", sort=False)
    ]
    return markdown(["Variant", *table["world"].unique()], rows)


TABLES: dict[str, Callable[[], str]] = dict.fromkeys(SUITES, suite)
TABLES |= {table.__name__: table for table in (random, screens, verdict, baselines, ablation)}

if __name__ == "__main__":
    flags.DEFINE_enum("table", None, list(TABLES), "The table to print.", required=True)
    FLAGS.set_default("out", "results/tables")
    launch(lambda: print(TABLES[FLAGS.table]()))
