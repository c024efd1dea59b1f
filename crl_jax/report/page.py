"""The self-contained HTML report."""

import base64
import hashlib
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from crl_jax.analysis.effects import LEVEL
from crl_jax.data.assignments import Table, rows_by_column
from crl_jax.data.environments import MIN_ROWS, Label, index_environments
from crl_jax.data.given import Given
from crl_jax.data.source import Source
from crl_jax.discover.extended import Extended
from crl_jax.estimator import CausalRepresentation
from crl_jax.model.advice import advice
from crl_jax.model.generative import Model
from crl_jax.model.membership import carried
from crl_jax.model.tables import edge_list
from crl_jax.report import drawing, features, findings, graph, heatmap, words
from crl_jax.report.claims import claims
from crl_jax.report.curves import curves
from crl_jax.report.distributions import STYLES, Distributions, distributions
from crl_jax.report.doses import dose_curves
from crl_jax.report.edge_curves import edge_curves
from crl_jax.report.interventions import Intervention, describe

_ADVICE = 5


class _Latent(NamedTuple):
    members: list[Intervention]
    distributions: Distributions


def _latents(
    found: list[Intervention], control: np.ndarray, z: np.ndarray, responded: np.ndarray
) -> list[_Latent]:
    latents = []
    for j, values in enumerate(z.T):
        members = [one for one in found if j in one.targets]
        rows = np.concatenate([control[:0], *(one.rows for one in members)])
        drawn = distributions(values[control], values[rows], responded[rows])
        latents.append(_Latent(members, drawn))
    return latents


def _interactions(model: Model) -> list[tuple[Any, ...]]:
    """Return each combination's label, departure, q-value and latent, the largest first."""
    if (found := model.combinations) is None:
        return []
    rows = zip(found.labels, found.departure, found.q_value, found.latent.tolist(), strict=True)
    return sorted(rows, key=lambda row: -np.nan_to_num(row[1], nan=-1))


def _rows(model: Model, env: Any, measured: np.ndarray) -> tuple[list[Label], list[np.ndarray]]:
    """Return the control's labels, and the `measured` (rows,) ones of each environment."""
    control, n = model.arguments["control"], len(measured)
    if isinstance(env, Table) or isinstance(model.structure.density, Extended):
        (members, aside), assigned = carried(model, env, n), model.assignments(env, n)
        # Where every row carries one that acts, those with the fewest stand in for the control.
        load = members.astype(bool) @ (1.0 * (model.structure.targets >= 0)) + aside
        free = np.flatnonzero(load <= np.sort(load)[min(MIN_ROWS, n - 1)])
        labels, groups = (
            list(assigned.controls) or model.labels[:1],
            [free, *rows_by_column(members)],
        )
    else:
        # A group of outliers or copies was set aside, however many rows it has.
        found = index_environments(env, control, n).without(model.diagnostics.set_aside)
        labels, groups = (
            list(found.controls),
            found.rows if found.labels[1:] == model.labels[1:] else [],
        )
    if not (groups and all(map(len, groups))):
        raise ValueError("env has other interventions than the fit had. Pass the rows of the fit.")
    return labels, [rows[measured[rows]] for rows in groups]


def _render(**values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("crl_jax.report", "templates"),
        autoescape=True,
        finalize=words.printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": words.number, "counted": words.counted, "q": words.q_text}
    script = (files("crl_jax.report") / "templates/tables.js").read_text("utf-8")
    return templates.get_template("report.html").render(
        script=script,
        # The page's policy lets this script run, and no other.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        level=LEVEL,
        stable=graph.STABLE,
        steps=heatmap.STEPS,
        colours=heatmap.COLOURS,
        up=drawing.UP,
        down=drawing.DOWN,
        curve_styles=STYLES,
        **values,
    )


def render_report(
    model: CausalRepresentation,
    X: Any,
    env: Any,
    z: np.ndarray,
    responded: np.ndarray | None = None,
) -> str:
    """Return the page for a model that was fitted to `X` and `env`.

    Args:
        z: (rows, d), what `transform` gives for `X`.
        responded: (rows,), what `responded` gives. Left out, it is computed from `X`, which works
            if the fit had no covariates or sizes.
    """
    fitted, names = model._model, model.latent_names_
    z = np.asarray(z, float)
    responded = np.asarray(model.responded(X, env) if responded is None else responded, float)
    if responded.ndim != 1 or z.shape != (len(responded), len(names)):
        raise ValueError(
            f"z must have the shape (rows, {len(names)}) and responded (rows,), not {z.shape} and "
            f"{responded.shape}."
        )
    controls, (control, *groups) = _rows(
        fitted, Given(X, env).opened().labels(), np.isfinite(z).all(1)
    )
    spread = z[control].std(0)
    z = (z - z[control].mean(0)) / np.where(spread > 0, spread, 1)
    found = describe(fitted, groups, z)
    # Latents that nothing moves are arbitrary, and their pictures would invite a reading.
    placed = any(one.target is not None for one in found)
    has_images = placed and fitted.observation.takes_images
    pairs, top = list(edge_list(fitted).itertuples()), features.top_features(fitted)
    structure, drawn = fitted.structure, None
    if pairs or fitted.diagnostics.claims["graph"] != "failed":
        drawn = graph.draw(structure.adjacency, structure.scores, fitted.stability)
    return _render(
        found=fitted.diagnostics,
        method=fitted.recipe.name,
        normalize=fitted.observation.normalize,
        shape=(len(z), *fitted.raw_shape),
        controls=controls,
        control_rows=len(control),
        names=names,
        claims=claims(fitted, found),
        interventions=found,
        bands=heatmap.bands(found, names) if placed else [],
        latents=_latents(found, control, z, responded) if placed else [],
        features=top,
        groups=findings.groups(found, top),
        pairs=pairs,
        images=features.mean_images(fitted, Source(X), z) if has_images else [],
        graph=drawn,
        edge_curves=edge_curves(fitted, drawn.edges) if drawn else [],
        interactions=_interactions(fitted),
        adding=rule.note() if (rule := fitted.changes and fitted.changes.adding) else "",
        doses=dose_curves(fitted),
        all_doses=len(fitted.doses),
        advice=list(advice(fitted).head(_ADVICE).itertuples()) if placed and fitted.summary else [],
        curves=curves(fitted.history),
    )
