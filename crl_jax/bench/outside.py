"""Data that others made. The folder's layout and the credits are in docs/bench.md."""

import io
import os
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crl_jax.bench.dataset import Dataset, Rows, simulated
from crl_jax.io import readers
from crl_jax.io.part import Part
from crl_jax.simulate import Design

COLOURS = ["red", "green", "blue"]
SENSORS = ["ir_1", "vis_1", "ir_2", "vis_2", "ir_3", "vis_3", "current", "angle_1", "angle_2"]
# The tunnel's calibration and settings, as the tutorial of causalchamber 0.2.8 gives them.
_CALIBRATION = {
    "S": [[4.34165202, 2.8594438, 1.91565691], [0.89410569, 1.58679242, 2.68477163]],
    "d1": 0.1, "d2": 0.17, "d3": 0.25,
    "Ts": [0.42685688, 0.41231782, 0.46652526],
    "Tp": [0.2909342, 0.29624314, 0.30526271],
    "Tc": [0.00431032, 0.01447611, 0.02041075],
    "Q": [0.12834946, 0.12870338, 0.13078523],
    "C0": 58.133073, "A": 1.42261211, "a1": 506.804975, "a2": 510.983431,
}  # fmt: skip
_SETTINGS = {"diode_ir": 2, "diode_vis": 1, "t_ir": 3, "t_vis": 3, "v_": 5}
_CHAMBER = Design(d=5, dim_x=5, n=2000, mixing="linear")


def _numbered(labels: Any, order: list[str], path: Path) -> np.ndarray:
    env = pd.Index(order).get_indexer(labels)
    if set(env) != set(range(len(order))):
        raise ValueError(f"{path} must have the environments {', '.join(order)}, and no others.")
    return env


def _rows(parts: list[Part]) -> Rows:
    values = readers.rows_of(parts, [*SENSORS, *COLOURS])
    table = np.asarray(values[0 : values.shape[0]], float)
    if not np.isfinite(table).all():
        raise ValueError(f"The tunnel's data in {parts[0].path.parent} has missing values.")
    return Rows(table[:, : len(SENSORS)], table[:, len(SENSORS) :])


def _real_chain(path: Path) -> Dataset:
    part = readers.read_part(path, "env")
    env = _numbered(part.labels, ["obs", *COLOURS], path)
    return Dataset(_rows([part]), env, np.eye(3, k=1), np.eye(3, dtype=bool), n_context=2)


def _light_tunnel(reference: Path) -> Dataset:
    names = [f"uniform_{colour}_{level}.csv" for colour in COLOURS for level in ("mid", "strong")]
    parts = [
        readers.read_part(path, None) for path in (reference, *map(reference.with_name, names))
    ]
    env, hits = np.arange(7).repeat([p.rows for p in parts]), np.eye(3, dtype=bool).repeat(2, 0)
    return Dataset(_rows(parts), env, np.zeros((3, 3)), hits, n_context=2)


def _harissa(path: Path) -> Dataset:
    with np.load(path) as file:
        rows, labels, edges = Rows(file["X"].astype("f4"), file["Z"]), file["env"], file["edges"]
    d = rows.z.shape[1]
    env, adjacency = (
        _numbered(labels, ["control", *map("TF{}".format, range(d))], path),
        np.zeros((d, d)),
    )
    adjacency[tuple(edges.T)] = 1
    return Dataset(rows, env, adjacency, np.eye(d, dtype=bool), counts=True)


@cache
def _simulator() -> Any:
    # The package prints its citation when it is imported.
    with redirect_stdout(io.StringIO()):
        from causalchamber.simulators.lt import Deterministic
    return Deterministic(**{name: np.array(value) for name, value in _CALIBRATION.items()})


def _chamber(seed: int) -> Dataset:
    """Set the three colours and two polarisers by a random SCM, and read the simulated sensors."""
    data, simulator = simulated(_CHAMBER, seed), _simulator()
    fixed = {n: v for n in simulator.inputs_names for k, v in _SETTINGS.items() if n.startswith(k)}
    # The largest value of each latent takes its input to the end of its range.
    largest = np.abs(np.vstack([data.rows.z, data.test.z])).max(0)

    def sensed(rows: Rows) -> Rows:
        inputs = rows.z / largest * [127.5, 127.5, 127.5, 90, 90] + [127.5, 127.5, 127.5, 0, 0]
        frame = pd.DataFrame(inputs, columns=[*COLOURS, "pol_1", "pol_2"]).assign(**fixed)
        return rows._replace(x=np.column_stack(simulator.simulate_from_inputs(frame)))

    return data._replace(rows=sensed(data.rows), fresh=sensed(data.test))


_FILES = {
    "real_chain": ("known_graphs/real_rows_chain.csv", _real_chain),
    "harissa": ("known_graphs/harissa_5tf.npz", _harissa),
    "light_tunnel": ("light_tunnel/uniform_reference.csv", _light_tunnel),
}


def present(folder: str | os.PathLike[str] | None) -> dict[str, Callable[[int], Dataset]]:
    """Return a function from a seed to the data, for each world that is there. Name the others."""
    folder = folder or os.environ.get("CRL_JAX_DATA")
    if folder and not Path(folder).is_dir():
        raise ValueError(f"The folder of the outside data, {folder}, does not exist.")
    found: dict[str, Callable[[int], Dataset]] = {}
    missing = []
    for name, (file, read) in _FILES.items():
        if folder and (path := Path(folder, file)).exists():
            found[name] = partial(lambda data, _: data, read(path))
        else:
            missing.append(f"{name} (no {file} in the folder given as data or CRL_JAX_DATA)")
    if find_spec("causalchamber"):
        found["chamber"] = _chamber
    else:
        missing.append("chamber (pip install causalchamber)")
    if missing:
        warnings.warn(f"The suite 'outside' skips {'; '.join(missing)}.", stacklevel=4)
    return found
