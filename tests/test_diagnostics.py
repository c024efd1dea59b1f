import numpy as np
import pytest

from crl_jax.diagnostics import Evidence, judge


def verdict(*, misfit=0.0, skew=0.001, held=1000, reliability=0.99, change=0.2):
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
    options = {"method": "hybrid", "intervention": "perfect", "identified": "graph", "d": 3}
    return judge(found, list("cxyz"), agreement=None, warnings=[], **options)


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
    ],
)
def test_a_fault_gets_its_grade_and_one_reason(evidence, expected, reason):
    found = verdict(**evidence)
    assert found.verdict == expected
    said, assumption = found.reasons
    assert reason in said
    assert "assumes perfect interventions" in assumption
