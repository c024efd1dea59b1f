"""The self-contained HTML report."""

import base64
import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from crl_jax.data.environments import index_environments
from crl_jax.data.source import Source
from crl_jax.estimator import CausalRepresentation
from crl_jax.report import plots

_SAMPLE_VALUES = 1 << 25
_CURVES = {
    "contrast": "Cross-entropy between environments",
    "reconstruction": "Reconstruction error",
    "held_out_score": "Loss on held-out rows",
}


def _embedded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _graph(model: CausalRepresentation) -> str:
    places = plots.layers(model.adjacency_)
    figure = Figure((8, 0.6 + 0.6 * len(np.unique(places[:, 1]))), layout="constrained")
    axes = figure.add_subplot()
    plots.draw_graph(axes, model.adjacency_, model.latent_names_, places, model.edge_stability_)
    return _embedded(figure)


def _curves(history: dict[str, np.ndarray]) -> str | None:
    if not (names := [name for name in _CURVES if name in history]):
        return None
    figure = Figure((8, 2.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        axes.plot(history["step"], history[name], ".-", color=plots.BLUE, markersize=3)
        axes.set(title=_CURVES[name], xlabel="Step")
    return _embedded(figure)


def _latent_figures(
    model: CausalRepresentation, source: Source, groups: list[np.ndarray], z: np.ndarray
) -> list[str]:
    fitted = model._model
    width = int(np.prod(fitted.observation.shape if source.is_images else source.shape[1:]))
    size = min(len(z), 20_000, max(_SAMPLE_VALUES // width, 200))
    rows = np.sort(np.random.default_rng(0).choice(len(z), size, replace=False))
    x = np.concatenate([fitted.observation.scores(block) for block in source.blocks(rows)])
    figures = []
    for j, latent in enumerate(z[rows].T):
        figure = Figure((8, 2.1), layout="constrained")
        left, *right = figure.subplots(1, 3 if source.is_images else 2)
        own = [model.targets_[label] == j for label in model.environments_]
        plots.draw_distributions(left, [z[group, j] for group in groups], fitted.labels, own)
        if source.is_images:
            ends = np.argsort(latent)[: size // 10], np.argsort(-latent)[: size // 10]
            means = fitted.observation.inverse(np.array([x[end].mean(0) for end in ends]))
            for axes, mean, name in zip(right, means, ("lowest", "highest"), strict=True):
                plots.draw_image(axes, mean, means.min(), means.max())
                axes.set_xlabel(f"Mean of the {name} tenth")
        else:
            covariance = (latent - latent.mean()) @ x / size
            correlation = covariance / np.maximum(latent.std() * x.std(0), 1e-12)
            plots.draw_drivers(right[0], correlation, source.names or range(width))
        figures.append(_embedded(figure))
    return figures


def render_report(
    model: CausalRepresentation, X: Any, env: Any, z: np.ndarray, responded: np.ndarray
) -> str:
    """Return the page for a model fitted to `X` and `env`, whose latents are `z` (rows, d)."""
    source = Source(X)
    environments = index_environments(env, model._model.labels[0], len(z))
    with matplotlib.rc_context(plots.STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = _latent_figures(model, source, environments.rows, z)
        graph, curves = _graph(model), _curves(model.history_)
    templates = Environment(loader=PackageLoader("crl_jax.report", ""), autoescape=True)
    return templates.get_template("report.html").render(
        model=model,
        method=model._model.recipe.name,
        shape=source.shape,
        counts=list(zip(environments.labels, map(len, environments.rows), strict=True)),
        edges=sorted(model.graph_.edges(data=True), key=lambda edge: -edge[2]["score"]),
        graph=graph,
        latents=list(zip(model.latent_names_, figures, strict=True)),
        curves=curves,
    )
