"""A sweep's runs as one program each, and what is left to the estimator."""

import re
from collections import deque
from functools import partial

import jax
import numpy as np
import pytest
from jax import export
from jax._src.array import ArrayImpl

from crl_jax import CausalRepresentation, Config, bench
from crl_jax.bench import batches
from crl_jax.bench.program import program_of
from crl_jax.fitting import networks, scheduler
from crl_jax.fitting.traced_verdict import Outcome
from crl_jax.infer.plan import going_on
from crl_jax.simulate import Design
from crl_jax.verdict.evidence import Evidence
from experiments.fits import Fit
from experiments.runs import TableRun
from experiments.sweep.compute import _steps

DESIGN = Design(d=3, dim_x=30, n=2000, mixing="waves")
# The search for a wider model takes long, and is the same after either way to the first candidate.
PAPERS = {"mechanisms": "linear", "max_targets": 1}


def jobs_of(seeds, config=None):
    runs = [
        TableRun(DESIGN, Fit(config=config or Config(), arguments=PAPERS), seed) for seed in seeds
    ]
    return [batches.Job(run.estimator(), DESIGN, run.seed, partial(_steps, run)) for run in runs]


def records(jobs):
    return [result for _, result, _ in sorted(batches.run_jobs(jobs), key=lambda one: one.number)]


@pytest.fixture(autouse=True)
def any_runs_are_enough(monkeypatch):
    monkeypatch.setattr(batches, "FEWEST_RUNS", 1)


@pytest.fixture
def trainings(monkeypatch):
    """Those that the estimator makes."""
    made, train = [], scheduler.train_batch
    monkeypatch.setattr(scheduler, "train_batch", lambda *a: made.extend(a[0]) or train(*a))
    return made


def assert_alike(ours, theirs):
    assert ours.keys() == theirs.keys() and ours["checks"].keys() == theirs["checks"].keys()
    for name in ("shd", "wrong_targets", "latents", "verdict", "identified", "reasons"):
        assert ours[name] == theirs[name]
    assert ours["mcc"] == pytest.approx(theirs["mcc"], abs=5e-4)
    assert ours["checks"] == pytest.approx(theirs["checks"], rel=0.05, abs=0.01)


def test_a_program_makes_the_estimators_fit_and_sends_one_array_a_batch(monkeypatch):
    jobs, fetched, fetch = jobs_of(range(4)), [], ArrayImpl.__array__
    program, plan = program_of(jobs[0].model, DESIGN)
    with monkeypatch.context() as patch:
        patch.setattr(ArrayImpl, "__array__", lambda x, **k: fetched.append(x) or fetch(x, **k))
        patch.setattr(batches, "may_lack_steps", lambda *_: False)
        ended = list(batches._in_batches(program, jobs, deque(enumerate([plan] * 4)), 1))
    assert len(fetched) == 4 and len(ended) >= 2
    for number, record, _ in ended:
        assert_alike(record, scheduler.run_alone(jobs[number].steps()))
        assert record["mcc"] > 0.97


def test_a_run_that_lacks_steps_is_batched_again_as_the_estimator_trains_it_on(
    monkeypatch, trainings
):
    """Any first training is made to look so, by a bound that only the second meets."""
    for module in (batches, networks):
        monkeypatch.setattr(module, "may_lack_steps", lambda plan, _: plan.shares != (1, 1))
    seen = []

    def suspect(found):
        seen.append(found.total_misfit)
        return found.total_misfit == pytest.approx(seen[0], rel=0.02)

    monkeypatch.setattr(Evidence, "suspect", property(suspect))
    slow = Config(learning_rate=2e-3)
    settle, plans = batches._settle, []
    monkeypatch.setattr(batches, "_settle", lambda *a: plans.append(a[2]) or settle(*a))
    (found,) = records(jobs_of([1], slow))
    assert len(plans) == 2 and len(seen) > 1 and not trainings
    assert_alike(found, scheduler.run_alone(jobs_of([1], slow)[0].steps()))
    assert trainings[1].plan == going_on(trainings[0].plan) and len(trainings) == 2
    assert [run.plan for run in trainings] == plans


def test_a_run_that_is_handed_over_is_not_trained_again(monkeypatch, trainings):
    (kept,) = records(jobs_of([1]))
    monkeypatch.setattr(batches, "outcome_of", lambda *_: Outcome())
    assert_alike(kept, *records(jobs_of([1])))
    assert not trainings


def test_a_run_that_diverges_is_an_error_of_its_own():
    jobs = jobs_of([0], Config(learning_rate=1e30)) + jobs_of([1])
    wild, sound = records(jobs)
    assert "diverged" in str(wild) and sound["mcc"] > 0.97


def test_the_bench_uses_the_program(trainings):
    table = bench.run({"ours": CausalRepresentation(**PAPERS)}, {"waves": DESIGN}, seeds=[1])
    assert not trainings and table.solved.all() and table.latents[0] == 3
    assert table.mcc[0] == pytest.approx(records(jobs_of([1]))[0]["mcc"], abs=1e-6)


@pytest.mark.parametrize(
    "design, arguments",
    [
        ({"noise": 0.1}, {}),
        ({"depth": 500.0}, {}),
        ({"escape": 0.2}, {}),
        ({"idle": 1}, {}),
        ({"n": 100}, {}),
        ({}, {"method": "vae"}),
        ({}, {"n_restarts": 2}),
        ({}, {"n_latents": 2}),
        ({}, {"max_targets": 0}),
        ({}, {"mechanisms": "nonlinear"}),
        ({}, {"required_edges": [(1, 2)]}),
        ({}, {"config": Config(callback=print)}),
    ],
)
def test_what_a_program_would_ignore_is_left_to_the_estimator(design, arguments):
    assert program_of(CausalRepresentation(random_state=0), DESIGN)
    model = CausalRepresentation(random_state=0, **arguments)
    assert program_of(model, Design(**vars(DESIGN) | design)) is None


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_whole_program_lowers_for_accelerators(platform):
    program, plan = program_of(CausalRepresentation(random_state=0), DESIGN)
    run = np.int32(0), program.fit.start(0, plan)
    runs = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), run)
    text = export.export(jax.jit(jax.vmap(program)), platforms=[platform])(runs).mlir_module()
    assert "stablehlo.while" in text and "f64" not in text
    calls = set(re.findall(r"custom_call @(\w+)", text))
    own = {"tpu": "Eigh|Qr|LuDecomposition|ProductOfElementary|TopK", "cuda": "cu"}[platform]
    assert all(re.match(f"Sharding|{own}", call) for call in calls), calls
