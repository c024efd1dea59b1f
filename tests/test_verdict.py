import inspect
from dataclasses import replace

import numpy as np
import pytest

from crl_jax.verdict.checks import effects, graph, latents, targets
from crl_jax.verdict.evidence import Evidence
from crl_jax.verdict.finding import Case
from crl_jax.verdict.judge import OF_PROGRAMMES, OF_THE_DATA, OF_THE_FIT, judge


def verdict(*, misfit=0.0, skew=0.001, held=1000, reliability=0.99, change=0.2, more=None, **case):
    found = Evidence(
        rows=np.full(4, 10 * held),
        held_rows=np.full(4, held),
        active=np.ones(3, bool),
        blurred=np.zeros(3, bool),
        separation=np.full(3, 0.8),
        covariance_change=change,
        misfit=np.full(4, misfit),
        non_gaussianity=np.full(4, skew),
        dimensions=3,
        reconstruction=0.01,
        missing_dimensions=0,
        reliability=reliability,
    )
    options = {"intervention": "perfect", "identified": "graph", "d": 3} | case
    return judge(Case(replace(found, **more or {}), list("cxyz"), **options))


@pytest.mark.parametrize(
    ("evidence", "expected", "reason"),
    [
        ({}, "ok", "Every held-out check passed"),
        ({"skew": 0.015}, "doubtful", "bad optimum"),
        ({"skew": 0.015, "held": 50}, "ok", "Every held-out check passed"),
        ({"skew": 0.1}, "doubtful", "not Gaussian"),
        ({"misfit": 0.5}, "failed", "one mechanism"),
        ({"misfit": np.nan}, "failed", "one mechanism"),
        ({"change": 0.02}, "doubtful", "close to pure shifts"),
        ({"reliability": 0.9}, "doubtful", "Measurement noise"),
        ({"leaks": ["A clock."]}, "doubtful", "A clock."),
        ({"caveat": "A guess.", "identified": "span"}, "doubtful", "A guess."),
        ({"identified": "span", "change": 0.0}, "doubtful", "are pure shifts"),
        ({"identified": "span"}, "doubtful", "claims no graph"),
        ({"agreements": [0.6, 0.9]}, "doubtful", "Restarts disagree"),
        ({"diverged": 2}, "doubtful", "2 of 3 restarts diverged"),
        ({"d": 1000}, "doubtful", "only 10000 rows"),
        ({"more": {"separation": np.full(3, 0.55)}}, "doubtful", "barely be told"),
        ({"more": {"missing_dimensions": 2}}, "doubtful", "2 more directions"),
        ({"more": {"blurred": np.arange(3) > 0}}, "doubtful", "latents of 'y', 'z',"),
        ({"more": {"active": np.arange(3) > 0}, "d": 2}, "doubtful", "for 'x'. The data varies"),
        ({"more": {"active": np.zeros(3, bool)}}, "failed", "No intervention could"),
    ],
)
def test_a_fault_gets_its_grade_and_one_reason(evidence, expected, reason):
    found = verdict(**evidence)
    assert found.verdict == expected
    said, assumption = found.reasons
    assert reason in said
    assert "assumes perfect interventions" in assumption


def test_a_diverged_restart_is_only_noted_where_others_agree():
    found = verdict(agreements=[0.99], diverged=1)
    assert found.verdict == "ok" and "1 of 3 restarts diverged" in found.reasons[1]
    assert (found.checks["restart_agreement"], found.checks["diverged_restarts"]) == (0.99, 1)


def test_every_check_is_run():
    written = [
        function
        for module in (effects, targets, latents, graph)
        for function in vars(module).values()
        if inspect.isfunction(function) and list(inspect.signature(function).parameters) == ["case"]
    ]
    listed = OF_THE_DATA + OF_THE_FIT + OF_PROGRAMMES
    assert set(listed) == set(written)
