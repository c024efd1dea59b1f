"""The experiments' figures."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from crl_jax import CausalRepresentation, metrics
from crl_jax.report import plots
from crl_jax.support.atomic import replacing
from crl_jax.support.results import Record
from experiments.results import mean_and_error


@contextmanager
def saved(path: Path, size: tuple[float, float]) -> Iterator[Figure]:
    with matplotlib.rc_context(plots.STYLE), replacing(path) as scratch:  # type: ignore[arg-type]
        figure = Figure(size, dpi=110, layout="constrained")
        yield figure
        figure.savefig(scratch)


def save_comparison(
    path: Path, true_z: np.ndarray, z: np.ndarray, true_graph: np.ndarray, graph: np.ndarray
) -> None:
    """Draw the true and the learned graph, and up to ten matched latents."""
    rows, columns = metrics.match(true_z, z)
    signs = np.sign((true_z[:, rows] * (z - z.mean(0))[:, columns]).sum(0))
    sd, learned = true_z.std(0), np.zeros_like(true_graph)
    learned[np.ix_(rows, rows)] = graph[np.ix_(columns, columns)] * np.outer(signs, signs)
    graphs = {"True graph": true_graph * sd[:, None] / sd, "Learned graph": learned}
    with saved(path, (10, 8)) as figure:
        top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[1.2, 1])[:, 0]
        for axes, (title, weights) in zip(top.subplots(1, 2), graphs.items(), strict=True):
            plots.draw_graph(axes, weights, range(len(sd)), plots.layers(true_graph))
            axes.set_title(title)
        for j, (row, column, sign) in enumerate(zip(rows[:10], columns, signs, strict=False)):
            axes = bottom.add_subplot(2, 5, j + 1)
            axes.plot(true_z[:1000, row], sign * z[:1000, column], ".", ms=1.5, color=plots.BLUE)
            r = metrics.mcc(true_z[:, [row]], z[:, [column]])
            axes.set(title=f"{row}: r = {r:.3f}", xlabel="True", ylabel="Learned")


def save_pictures(path: Path, model: CausalRepresentation, images: np.ndarray) -> None:
    """Draw sample images, and below them what the model decodes, if it can."""
    rows = {"Data": images}
    if model._model.network.decodes:
        rows["Decoded"] = model.inverse_transform(model.transform(images))
    with saved(path, (10, 1.35 * len(rows))) as figure:
        grid = figure.subplots(len(rows), len(images), squeeze=False)
        for line, (name, pictures) in zip(grid, rows.items(), strict=True):
            line[0].set_ylabel(name)
            for axes, picture in zip(line, pictures, strict=True):
                plots.draw_image(axes, picture, min(images.min(), 0), images.max())


def save_trends(
    path: Path,
    series: Mapping[str, Mapping[str, Sequence[Record]]],
    names: Sequence[str],
    xlabel: str,
) -> None:
    """Draw a panel per metric in `names`, with a line per series over its labelled groups."""
    with saved(path, (3.4 * len(names), 3.2)) as figure:
        for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
            for label, groups in series.items():
                values = (mean_and_error(r.get(name) for r in runs) for runs in groups.values())
                means, errors = zip(*values, strict=True)
                axes.errorbar(list(groups), means, np.nan_to_num(errors), fmt="o-", label=label)
                if max(map(len, groups)) > 6:
                    axes.tick_params("x", labelrotation=60)
            axes.set(xlabel=xlabel, ylabel=name)
        figure.axes[0].legend(frameon=False)
