"""Which labels are the control, and which columns only repeat the label."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

from crl_jax import CausalRepresentation, load
from crl_jax.cli import main


def noisy(shifts, seed=0, n=300):
    """Counts of three latents. `shifts` gives each label's latent and shift, or None."""
    rng, env = np.random.default_rng(seed), np.repeat(list(shifts), n)
    z = rng.normal(size=(len(env), 3))
    for label, shift in shifts.items():
        if shift:
            z[env == label, shift[0]] += shift[1]
    loadings = rng.normal(0, 0.25, (3, 60))
    return rng.poisson(3 * rng.lognormal(0, 0.3, (len(z), 1)) * np.exp(z @ loadings)), env


def fit(x, env, **arguments):
    model = CausalRepresentation(normalize="counts", mechanisms="linear", random_state=0)
    return model.set_params(**arguments).fit(x, env)


GUIDES = {"A": (0, 2), "B": (1, 2), "C": (2, 2)}
CAUGHT = {"NTRK1_g1": (0, 2), "NT1|B1": (1, 1)}


@pytest.mark.parametrize("controls", [1, 2, 6])
@pytest.mark.parametrize("seed", range(2))
def test_pooled_labels_that_act_are_left_out_and_named(controls, seed, tmp_path):
    idle = [f"NT{i}" for i in range(controls)]
    x, env = noisy(GUIDES | CAUGHT | dict.fromkeys([*idle, "idle"]), seed)
    with pytest.warns(UserWarning, match=r"Left out of the control.*'NT1\|B1', 'NTRK1_g1'"):
        model = fit(x, env, control="NT*")
    acts = model.effects_.query("q_value < 0.05").index
    assert set(acts) == set(GUIDES | CAUGHT) and model.targets_["NTRK1_g1"] == model.targets_["A"]
    assert model.control == "NT*"
    assert controls < 6 or model.diagnostics_.claims["effects"] == "ok"
    model.save(tmp_path / "model")
    again = load(tmp_path / "model")
    assert again.control == idle and not again.responded(x, env)[np.isin(env, idle)].any()


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_agree_stay_pooled(seed):
    x, env = noisy(GUIDES | dict.fromkeys(f"NT{i}" for i in range(12)), seed, n=100)
    with warnings.catch_warnings(action="error"):
        assert fit(x, env, control=["NT?", "NT1?"]).environments_ == list(GUIDES)


@pytest.mark.parametrize("seed", range(3))
def test_a_control_that_is_outnumbered_stays_the_control(seed):
    caught = dict.fromkeys(["NTRK1_g1", "NTRK1_g2", "NTRK1_g3"], GUIDES["A"])
    with pytest.warns(UserWarning, match="differ from 'NT'"):
        model = fit(*noisy(GUIDES | caught | {"NT": None}, seed), control="NT*")
    assert model.effects_.q_value.max() < 0.05 and set(model.environments_) == {*GUIDES, *caught}


def test_two_labels_that_nothing_decides_between_are_doubted():
    with pytest.warns(UserWarning, match="Check that the right labels were kept"):
        model = fit(*noisy({"NT1": None, "NT2": (0, 2), "A": (0, 1)}), control="NT*")
    assert model.diagnostics_.claims["effects"] == "doubtful"


def test_a_shallow_label_stays_pooled():
    x, env = noisy(GUIDES | dict.fromkeys(["NT1", "NT2", "NT3"]), n=600)
    x[env == "NT2"] = np.random.default_rng(0).binomial(x[env == "NT2"], 0.25)
    assert fit(x, env, control="NT*").environments_ == list(GUIDES)


def test_a_label_is_never_read_as_a_pattern():
    x, env = noisy(GUIDES | {"NT*": None, "NT1": None})
    assert fit(x, env, control="NT*").environments_ == [*GUIDES, "NT1"]
    with pytest.raises(ValueError, match=r"'X\*' is not among the labels"):
        fit(x, env, control="X*")


def test_the_command_prints_the_pooled_labels(tmp_path, capsys):
    x, env = noisy(GUIDES | CAUGHT | dict.fromkeys(["NT1", "NT2", "NT3", "NT4"]))
    pd.DataFrame(x).add_prefix("g").assign(env=env).to_csv(tmp_path / "data.csv", index=False)
    flags = ["--control=NT*", "--normalize=counts", "--mechanisms=linear", f"--out={tmp_path}"]
    assert main(["fit", str(tmp_path / "data.csv"), *flags]) == 0
    said = capsys.readouterr()
    assert "Pooled as the control: NT1, NT2, NT3, NT4\n" in said.out and "NTRK1_g1" in said.err
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["controls"] == ["NT1", "NT2", "NT3", "NT4"]


def test_a_zero_that_was_not_named_is_mentioned_and_doubted_if_others_agree():
    shifts = {0: None, 1: (0, 2), 2: (1, 2), 3: (2, 2), 4: None}
    found = fit(*noisy(shifts)).diagnostics_
    assert found.claims["effects"] == "ok"
    assert any("0 was taken for the control" in reason for reason in found.reasons)
    x, env = noisy(shifts | {0: (0, 2), 1: None})
    with pytest.warns(UserWarning, match="0 was taken for the control, but 1, 4 agree"):
        assert fit(x, env).diagnostics_.claims["effects"] == "doubtful"
    found = fit(x, env, control=0).diagnostics_
    assert found.claims["effects"] == "ok" and "taken for" not in " ".join(found.reasons)


@pytest.mark.parametrize("each", [1, 3])
def test_counts_of_guides_among_the_genes_are_named(each):
    x, env = noisy(GUIDES | {"NT": None, "idle": None})
    rng, codes = np.random.default_rng(0), pd.factorize(env)[0]
    guides = rng.poisson(0.1, (len(x), 5 * each))
    guides[np.arange(len(x)), each * codes + rng.integers(each, size=len(x))] += rng.poisson(
        40, len(x)
    )
    with pytest.warns(UserWarning, match=r"Columns such as [67]\d, .* leak the label"):
        model = fit(np.hstack([x, guides]), env, control="NT")
    assert model.diagnostics_.claims["effects"] == "doubtful"
