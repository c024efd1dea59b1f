"""Fit every world on every seed, and hold each verdict against how well the fit really did."""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from absl import flags

from benchmarks.verdict.worlds import KINDS, WORLDS
from experiments.fits import Fit
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Record, Results, cell, markdown, verdict_cell
from experiments.runs import fit_and_score


def run(results: Results, name: str, seed: int) -> Record:
    world = WORLDS[name]

    def compute() -> Record:
        (data, table), model = world.data(seed), world.estimator(seed)
        with warnings.catch_warnings(action="ignore"):
            record = fit_and_score(model, *table, data)
        return record | {"d": world.design.d, "reasons": model.diagnostics_.reasons}

    return results.get({"world": name, **Fit(config=world.config).settings(seed)}, compute)


def quality(fit: Record) -> str:
    """Imperfect interventions promise the latents' span and an order, so R² judges those."""
    if WORLDS[fit["world"]].design.intervention == "imperfect":
        return "bad" if fit["r2"] < 0.8 else "good" if fit["r2"] >= 0.95 else "between"
    if fit["mcc"] < 0.9 or fit["shd"] > fit["d"] / 2:
        return "bad"
    return "good" if fit["mcc"] >= 0.97 and fit["shd"] <= 1 else "between"


def is_named(fit: Record) -> bool:
    """The note that a wider model was chosen has the right words, but blames nothing."""
    blames = (reason for reason in fit["reasons"] if "wider than the paper's" not in reason)
    named = any(re.search(WORLDS[fit["world"]].cause, reason) for reason in blames)
    return named and fit["verdict"] != "ok"


def _share(flagged: Sequence[bool]) -> str:
    return f"{sum(flagged)} of {len(flagged)}" if flagged else "-"


def _counts(fits: list[Record]) -> Iterator[Any]:
    bad, good = ([fit for fit in fits if quality(fit) == kind] for kind in ("bad", "good"))
    yield len(fits)
    yield _share([fit["verdict"] == "ok" for fit in bad])
    yield _share([fit["verdict"] != "ok" for fit in good])
    yield _share([is_named(fit) for fit in bad])
    yield _share([fit["verdict"] == "failed" for fit in fits if fit["mcc"] < 0.25])


def main() -> None:
    if unknown := set(FLAGS.world) - set(WORLDS):
        raise ValueError(f"Unknown world {unknown.pop()!r}. Choose from {', '.join(WORLDS)}.")
    results, fits = Results(FLAGS.out), dict[str, list[Record]]()
    for name in FLAGS.world:
        fits[name] = [run(results, name, seed) for seed in seeds(8)]
        # Each compiled program maps memory, and a process may have only so many maps.
        jax.clear_caches()
    header = ["Fits", "Bad, but ok", "Good, but not ok", "Bad, cause named", "MCC < 0.25, failed"]
    rows = [
        [name, cell(own, "mcc"), verdict_cell(own), *_counts(own)] for name, own in fits.items()
    ]
    print(markdown(["World", "MCC", "Verdicts", *header], rows), end="\n\n")
    kinds = {
        kind: [fit for name in names for fit in fits.get(name, ())]
        for kind, names in (KINDS | {"All": WORLDS}).items()
    }
    print(markdown(["Worlds", *header], ([kind, *_counts(own)] for kind, own in kinds.items())))


if __name__ == "__main__":
    flags.DEFINE_list("world", list(WORLDS), "The worlds to fit.")
    FLAGS.set_default("out", "results/verdict")
    launch(main)
