"""A network's training curves."""

import io

import numpy as np

from crl_jax.report.drawing import data_url

_CURVES = {
    "contrast": "Cross-entropy between environments",
    "reconstruction": "Reconstruction error",
    "held_out_score": "Loss on held-out rows",
}


def curves(history: dict[str, np.ndarray]) -> str | None:
    if not (names := [name for name in _CURVES if name in history]):
        return None
    # Importing takes longer than all the rest of a factor model's page.
    import matplotlib
    from matplotlib.figure import Figure

    from crl_jax.report import plots

    buffer = io.BytesIO()
    with matplotlib.rc_context(plots.STYLE | {"svg.hashsalt": "crl"}):  # type: ignore[arg-type]
        figure = Figure((3.2 * len(names), 2.2), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            axes.plot(history["step"], history[name], ".-", color=plots.BLUE, markersize=3)
            axes.set(title=_CURVES[name], xlabel="Step")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return data_url(buffer.getvalue(), "svg+xml")
