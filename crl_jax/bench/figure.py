"""The one figure of a table of fits."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(table: pd.DataFrame) -> "Figure":
    """Draw each world's MCC and SHD: a method's mean large, its seeds small, the ceiling a bar."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    if table.empty:
        raise ValueError("The table has no fits to draw.")
    (rows, worlds), methods = pd.factorize(table["world"]), table["method"].unique()
    height = 1.3 + len(worlds) * (0.2 + 0.07 * len(methods))
    # Labels are the user's text, and no formulas.
    with rc_context({"text.parse_math": False}):
        figure = Figure((8, height), layout="constrained")
        left, right = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        ceilings = table.groupby(rows)["ceiling"].mean()
        keys = [left.vlines(ceilings, ceilings.index - 0.45, ceilings.index + 0.45, "black", lw=1)]
        for i, method in enumerate(methods):
            own, offset = (
                (table["method"] == method).to_numpy(),
                0.7 * ((i + 0.5) / len(methods) - 0.5),
            )
            style = {"color": f"C{i}", "marker": "osD^vP"[i % 6], "linewidths": 0, "clip_on": False}
            for axes, values in ((right, table["shd"][own]), (left, table["mcc"][own])):
                means = values.groupby(rows[own]).mean()
                axes.scatter(values, rows[own] + offset, 7, alpha=0.35, **style)
                marks = axes.scatter(means, means.index + offset, 30, **style)
            keys.append(marks)
        left.set_yticks(range(len(worlds)), worlds)
        left.set(xlabel="MCC (higher is better)", ylim=(len(worlds) - 0.5, -0.5))
        left.set_xlim(right=1.01)
        right.set(
            xlabel="SHD (lower is better)", xlim=(-0.3, np.fmax(table["shd"].max(), 2) * 1.05)
        )
        right.xaxis.set_major_locator(MaxNLocator(integer=True))
        for axes in (left, right):
            axes.tick_params(axis="y", length=0)
            axes.spines[["top", "right"]].set_visible(False)
            for row in range(0, len(worlds), 2):
                axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
        names = ["supervised ceiling", *methods]
        figure.legend(
            keys, names, loc="outside upper center", ncols=min(len(names), 5), frameon=False
        )
    return figure
