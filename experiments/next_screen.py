"""From one screen to the next: new batches, many guides a cell, doubles, and what to run next."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import anndata
import jax
import numpy as np
import pandas as pd
from absl import flags
from scipy import sparse

from crl_jax import CausalRepresentation, metrics
from crl_jax.bench.multiplexed import World, random_guides
from crl_jax.bench.suites import SCREEN
from crl_jax.simulate import Design
from crl_jax.support.results import Record, markdown
from experiments.launch import FLAGS, launch, seeds

_ONE_GUIDE = replace(SCREEN, guides=1, idle=0)
# Each with the rows of an intervention.
DOUBLES = {
    "table": (Design(d=5, dim_x=50), 5000),
    "waves": (Design(d=5, dim_x=50, mixing="waves"), 2000),
    "counts, three guides a latent": (SCREEN, 500),
    "counts, one guide": (replace(_ONE_GUIDE, escape=0.0), 2000),
}
# Edges are faint and rows few, so that more rows matter.
ADVISED = {
    "three guides a latent, eight idle": (replace(SCREEN, weight=(0.15, 0.6)), 50),
    "one guide": (replace(_ONE_GUIDE, weight=(0.15, 0.6)), 100),
}
_TRUE_ROWS, _GOAL_ROWS, _PAIRS = 10_000, 500, 4


def _fit(world: World, x: Any, env: Any, batch: np.ndarray, seed: int) -> CausalRepresentation:
    normalize = None if world.design.depth is None else "counts"
    model = CausalRepresentation(normalize=normalize, random_state=seed)
    return model.fit(x, env, covariates=_batches(world, batch))


def _batches(world: World, batch: np.ndarray) -> np.ndarray | None:
    return batch.astype(str) if world.design.batches > 1 else None


def _scores(world: World, model: CausalRepresentation) -> dict[str, float]:
    x, z, batch = world.rows(99, np.zeros((2000, world.design.interventions)))
    found = model.transform(x, covariates=_batches(world, batch))
    return metrics.evaluate(z, found, world.adjacency, model.adjacency_, model.edge_scores_, 1)


def _one_each(world: World, draw: int, env: np.ndarray) -> tuple[np.ndarray, ...]:
    return world.rows(draw, np.eye(world.design.interventions + 1)[env, 1:])


def _papalexi() -> anndata.AnnData:
    return anndata.read_h5ad(Path(FLAGS.data, "papalexi", "papalexi_2021.h5ad"))


def _screen(seed: int) -> CausalRepresentation:
    return CausalRepresentation(control="NT*", normalize="counts", random_state=seed)


def _adapted() -> Iterator[Record]:
    data = _papalexi()
    joint = _screen(0).fit(data, env="guide", covariates="bio_rep")
    for seed, left in enumerate(np.unique(data.obs["bio_rep"]), FLAGS.first_seed):
        new = (data.obs["bio_rep"] == left).to_numpy()
        genes = np.random.default_rng(seed).permutation(data.n_vars) >= data.n_vars / 10
        old = _screen(seed).fit(data[~new], env="guide", covariates="bio_rep")
        model = old.adapt(some := data[new][:, genes].copy())
        z, guide = pd.DataFrame(model.transform(some)), some.obs["guide"].to_numpy(str)
        control, whole = np.char.startswith(guide, "NT"), joint.transform(data[new])
        half = control & (np.arange(len(z)) % 2 == 0)
        again = old.adapt(some[~half]).transform(some[half])
        ours, theirs = metrics.match(z.to_numpy(), whole)
        means = (pd.DataFrame(own).groupby(guide).mean() for own in (z[ours], whole[:, theirs]))
        acting = joint.effects_.query("q_value < 0.05").index.intersection(guide)
        shifts = [own.loc[acting].to_numpy().ravel() for own in means]
        yield {
            "adapted to": left,
            "controls, farthest latent": f"{z[control].mean().abs().max():.3f}",
            "controls that adapt did not see": f"{np.abs(again.mean(0)).max():.3f}",
            "effects_": f"{model.effects_['effect'].corr(joint.effects_['effect']):.3f}",
            "shifts in the new cells": f"{np.corrcoef(*shifts)[0, 1]:.3f}",
        }


def _passengers() -> Iterator[Record]:
    data = _papalexi()
    guides = pd.get_dummies(data.obs["guide"])
    alone = _screen(0).fit(data, env="guide", covariates="bio_rep")
    hits = set(alone.effects_.query("q_value < 0.05").index)
    for seed in seeds():
        riders = random_guides(seed, len(data), 100, 3).toarray()
        names = [f"passenger_{j}" for j in range(100)]
        env = guides.join(pd.DataFrame(riders, guides.index, names))
        model = _screen(seed).fit(data, env=env, covariates="bio_rep")
        found = set(model.effects_.query("q_value < 0.05").index)
        placed = [g for g in hits if alone.targets_[g] is not None]
        # A guide keeps its group if it stays with the most of its fellows.
        table = pd.crosstab(*([str(one.targets_[g]) for g in placed] for one in (alone, model)))
        table = table.drop(columns="None", errors="ignore").to_numpy()
        yield {
            "seed": seed,
            "hits kept": f"{len(hits & found)} of {len(hits)}",
            "further hits": len(found - hits - set(names)),
            "in the same group": f"{min(table.max(0).sum(), table.max(1).sum())} of {len(placed)}",
            "latents": f"{len(model.latent_names_)} of {len(alone.latent_names_)}",
            "passengers that act": f"{len(found & set(names))} of {len(names)}",
        }


def _multiplexed() -> Iterator[Record]:
    for acting in FLAGS.acting:
        design, fits = replace(SCREEN, d=10, guides=acting // 10, idle=500 - acting), []
        for seed in seeds():
            world, guides = (
                World.of(jax.random.key(seed), design),
                random_guides(seed, 50_000, 500, 5),
            )
            (x, _, batch), start = world.rows(0, guides), time.perf_counter()
            model = _fit(world, sparse.csr_array(x), guides, batch, seed)
            seconds, found = time.perf_counter() - start, model.effects_["q_value"] < 0.05
            acts = world.targets >= 0
            more = {"seconds": seconds, "found": found[acts].sum(), "false": found[~acts].sum()}
            fits.append(_scores(world, model) | more)
        table = pd.DataFrame(fits)
        yield {
            "guides that act": acting,
            "MCC": f"{table['mcc'].mean():.3f}",
            "worst": f"{table['mcc'].min():.3f}",
            "SHD": f"{table['shd'].mean():.1f}",
            "found": f"{table['found'].mean() / acting:.1%}",
            "false": f"{table['false'].mean():.1f}",
            "seconds": round(table["seconds"].max()),
        }


def _norman() -> Iterator[Record]:
    data = np.load(Path(FLAGS.data, "doubles", "norman_pseudobulk.npz"))
    singles = dict(zip(data["single_names"].tolist(), data["singles"], strict=True))
    pairs = zip(data["double_names"].tolist(), data["doubles"], strict=True)
    doubles = {name: one for name, one in pairs if singles.keys() >= set(name.split("+"))}
    rng = np.random.default_rng(FLAGS.first_seed)
    names = rng.permutation(list(doubles)).tolist()
    halves = names[: len(names) // 2], names[len(names) // 2 :]
    for case, splits in {"none": [([], names)], "half": [halves, halves[::-1]]}.items():
        scores = []
        for seen, unseen in splits:
            effects = (
                {"ctrl": 0 * data["singles"][0]} | singles | {name: doubles[name] for name in seen}
            )
            env = np.repeat(list(effects), [2000] + [200] * (len(effects) - 1))
            x = np.array([effects[label] for label in env])
            x += rng.standard_normal(x.shape, np.float32)
            model = CausalRepresentation(control="ctrl", separator="+", random_state=0).fit(x, env)
            for name in unseen:
                found, true = model.predict_change(parts := name.split("+")), doubles[name]
                guesses = (
                    found["change"],
                    found["sum_of_parts"],
                    sum(singles[part] for part in parts),
                )
                covered = ((found["low"] < true) & (true < found["high"])).mean()
                scores.append([*(np.linalg.norm(one - true) for one in guesses), covered])
        change, total, exact, covered = np.mean(scores, 0)
        yield {
            "doubles seen": case,
            "change": f"{change:.2f}",
            "sum_of_parts": f"{total:.2f}",
            "sum of the true singles": f"{exact:.2f}",
            "covered": f"{covered:.0%}",
        }


def one_world(design: Design, n: int, seed: int) -> Iterator[list[float]]:
    """Yield for some unseen pairs what is explained and covered, and whether it is suggested."""
    world, rng = World.of(jax.random.key(seed), design), np.random.default_rng(seed)
    env = np.arange(design.interventions + 1).repeat([max(n, 4000)] + [n] * design.interventions)
    x, _, batch = _one_each(world, 0, env)
    model, targets = _fit(world, x, env, batch, seed), world.targets

    def under(*chosen: int) -> tuple[np.ndarray, ...]:
        amounts = np.isin(np.arange(len(targets)), chosen) * np.ones((_TRUE_ROWS, 1))
        x, _, batch = world.rows(1, amounts)
        mean = x.mean(0, dtype=float)
        return np.log2(mean / mean.sum()) if design.depth else mean, x, batch

    usual, acting = under()[0], np.flatnonzero(targets >= 0).tolist()
    pairs = [(a, b) for a, b in combinations(acting, 2) if targets[a] != targets[b]]
    for a, b in rng.permutation(pairs)[:_PAIRS].tolist():
        mean, x, batch = under(a, b)
        true, found = mean - usual, model.predict_change([a + 1, b + 1])
        missed = [
            ((found[name] - true) ** 2).sum() / (true @ true) for name in ("change", "sum_of_parts")
        ]
        covered = ((found["low"] < true) & (true < found["high"])).mean()
        ranked = model.suggest(x[:_GOAL_ROWS], covariates=_batches(world, batch[:_GOAL_ROWS]))
        first = np.array(ranked["interventions"][0]) - 1
        same = sorted(targets[first]) == sorted(targets[[a, b]])
        yield [1 - missed[0], 1 - missed[1], covered, set(first) == {a, b}, same]


def _doubles() -> Iterator[Record]:
    for name, (design, n) in DOUBLES.items():
        found = np.array([pair for seed in seeds() for pair in one_world(design, n, seed)])
        _, total, covered, first, same = found.mean(0)
        yield {
            "world": name,
            "explained": f"{found[:, 0].mean():.1%}",
            "median": f"{np.median(found[:, 0]):.1%}",
            "by the sum": f"{total:.1%}",
            "covered": f"{covered:.1%}",
            "that pair first": f"{first:.0%}",
            "its latents first": f"{same:.0%}",
        }


def advised(design: Design, n: int, seed: int) -> list[float]:
    """Return the wrong entries of a pilot, and with more rows: spread evenly, fewer so, advised."""
    world, count = World.of(jax.random.key(seed), design), design.interventions
    env = np.arange(count + 1).repeat([3000] + [n] * count)
    x, _, batch = _one_each(world, 0, env)
    pilot = _fit(world, x, env, batch, seed)
    found, advice = [_scores(world, pilot)["shd"]], pilot.suggest().query("rows > 0")
    shares = (advice["rows"] / advice["rows"].sum() * 2 * n * count).astype(int)
    chosen = np.repeat([own[0] for own in advice["interventions"]], shares)
    for more in (*(np.arange(1, count + 1).repeat(times * n) for times in (3, 2)), chosen):
        rows, _, batches = _one_each(world, 1, more)
        both = np.vstack([x, rows]), np.append(env, more), np.append(batch, batches)
        found.append(_scores(world, _fit(world, *both, seed))["shd"])
    return found


def _advice() -> Iterator[Record]:
    for name, (design, n) in ADVISED.items():
        worlds = range(FLAGS.first_seed, FLAGS.first_seed + FLAGS.worlds)
        pilot, even, fewer, by_advice = np.array([advised(design, n, seed) for seed in worlds]).T
        gap = by_advice - even
        yield {
            "world": name,
            "pilot": f"{pilot.mean():.2f}",
            "spread evenly": f"{even.mean():.2f}",
            "a third fewer, evenly": f"{fewer.mean():.2f}",
            "a third fewer, by advice": f"{by_advice.mean():.2f}",
            "difference": f"{gap.mean():+.2f} ± {gap.std() / len(gap) ** 0.5:.2f}",
        }


_REAL = {"adapted": _adapted, "passengers": _passengers, "norman": _norman}
_TABLES = _REAL | {"multiplexed": _multiplexed, "doubles": _doubles, "advice": _advice}


def main() -> None:
    if not FLAGS.data and _REAL.keys() & set(FLAGS.only):
        raise ValueError(
            f"The tables {', '.join(_REAL)} need --data. Or choose others with --only."
        )
    # They are about what is tried here on purpose.
    warnings.simplefilter("ignore", UserWarning)
    for name in FLAGS.only:
        records = list(_TABLES[name]())
        print(
            markdown(list(records[0]), [list(record.values()) for record in records]),
            end="\n\n",
            flush=True,
        )


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The folder with papalexi/ and doubles/.")
    flags.DEFINE_multi_enum("only", list(_TABLES), list(_TABLES), "The tables to make.")
    flags.DEFINE_multi_integer("acting", [40, 150, 500], "Of the 500 guides, in tens.")
    flags.DEFINE_integer("worlds", 30, "In which advice is followed.")
    launch(main)
