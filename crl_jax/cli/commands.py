"""What `crl-jax simulate`, `fit` and `transform` do."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from crl_jax import __version__
from crl_jax.config import Config, parse_settings
from crl_jax.data.environments import Label, index_environments
from crl_jax.estimator import CausalRepresentation, load
from crl_jax.fitting.prepare import check_arguments
from crl_jax.io import readers, writers
from crl_jax.io.columns import find_name
from crl_jax.io.limits import check_cells
from crl_jax.simulate import Design, simulate
from crl_jax.support.arguments import check_integer
from crl_jax.support.atomic import replacing, writable_folder
from crl_jax.support.process import use_compilation_cache

_FIT_FILES = (
    "latents.csv", "edges.csv", "graph.graphml", "summary.json", "model.safetensors", "report.html"
)  # fmt: skip
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def run(arguments: Namespace) -> None:
    use_compilation_cache()
    {"simulate": _simulate, "fit": _fit, "transform": _transform}[arguments.command](arguments)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def _outputs(folder: Path, names: Sequence[str], overwrite: bool) -> Iterator[list[Path]]:
    """Yield scratch paths. The files appear only once all of them are written."""
    for path in (folder / name for name in names):
        if path.is_dir():
            raise ValueError(f"{path} is a folder, and a file has to be written there.")
        if path.exists() and not overwrite:
            raise ValueError(f"{path} exists. Pass --overwrite, or choose another --out.")
    is_new = not folder.exists()
    writable_folder(folder)
    try:
        with ExitStack() as stack:
            yield [stack.enter_context(replacing(folder / name)) for name in names]
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _simulate(arguments: Namespace) -> None:
    given = {
        name: getattr(arguments, name) for name in ("d", "n", "mixing", "intervention", "noise")
    }
    design = Design(dim_x=10 * arguments.d if arguments.dim_x is None else arguments.dim_x, **given)
    check_integer("seed", arguments.seed, 0, 2**31 - 1)
    check_cells(arguments.out / "data.csv", (design.d + 1) * design.n, design.dim_x)
    with _outputs(arguments.out, ("data.csv", "truth.npz"), arguments.overwrite) as (data, truth):
        simulation = simulate(jax.random.key(arguments.seed), design)
        x, env = simulation.table()
        frame = pd.DataFrame(x, columns=[f"x{j}" for j in range(design.dim_x)])
        frame.insert(0, "environment", env)
        frame.to_csv(data, index=False)
        model, latents = simulation.truth, np.asarray(simulation.z).reshape(len(x), -1)
        np.savez(truth, latents=latents, adjacency=model.adjacency, targets=model.targets)
    print(f"Wrote {len(x):,} rows. Fit them with:")
    print(f"  crl-jax fit {arguments.out / 'data.csv'} --control=0 --out={arguments.out / 'fit'}")


def _typed(labels: np.ndarray, control: str | None) -> tuple[np.ndarray, Label | None]:
    """Read labels as integers if all are, and match the control's to them."""
    distinct = pd.unique(labels).tolist()
    control = control and (find_name(control, distinct) or control)
    if not all(map(_INTEGER.fullmatch, distinct)):
        return labels, control
    return labels.astype(int), int(control) if control and _INTEGER.fullmatch(control) else control


def _fit(arguments: Namespace) -> None:
    arguments.config = Config(**parse_settings(arguments.config))
    arguments.normalize = None if arguments.normalize == "none" else arguments.normalize
    options = {name: getattr(arguments, name) for name in CausalRepresentation().get_params()}
    check_arguments(options)
    with _outputs(arguments.out, _FIT_FILES, arguments.overwrite) as paths:
        parts = [readers.read_part(path, arguments.env) for path in arguments.data]
        if (labels := readers.labels_of(parts)) is None:
            raise ValueError(
                "Say which column holds the environments, with --env, or give one file or folder "
                "per environment."
            )
        env, options["control"] = _typed(labels, options["control"])
        # No choice of columns can mend the design, so it is checked before them.
        index_environments(env, options["control"], len(env))
        x = readers.rows_of(parts, arguments.features)
        del parts
        _say(f"Fitting {x.shape[0]:,} rows of {' × '.join(map(str, x.shape[1:]))} values…")
        model = CausalRepresentation(**options).fit(x, env=env)
        _say("Writing the results…")
        _write_results(model, x, env, paths)
    found, graph = model.diagnostics_, model.graph_
    print(f"Verdict: {found.verdict}", *(f"  - {reason}" for reason in found.reasons), sep="\n")
    print(f"{len(graph)} latents and {graph.size()} edges. See {arguments.out / 'report.html'}")


def _write_results(
    model: CausalRepresentation, x: readers.Stack, env: np.ndarray, paths: list[Path]
) -> None:
    from crl_jax.report.page import render_report

    latents, edges, graphml, summary, weights, report = paths
    z, table, names = model.transform(x), writers.edge_table(model.graph_), model.latent_names_
    writers.write_latents(latents, z, names, env)
    writers.write_csv(edges, table)
    writers.write_graphml(graphml, model.graph_)
    document = {
        **asdict(model.diagnostics_),
        "method": model.method,
        "control": model._model.labels[0],
        "rows": len(z),
        "features": x.feature_names,
        "n_latents": len(names),
        "latent_names": names,
        "targets": model.targets_,
        "edges": table.to_dict("records"),
        "seed": model.random_state,
        "crl_jax": __version__,
    }
    summary.write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", "utf-8")
    model.save(weights)
    report.write_text(render_report(model, x, env, z, model.responded(x, env)), "utf-8")


def _transform(arguments: Namespace) -> None:
    if arguments.out.resolve() in [path.resolve() for path in (arguments.model, *arguments.data)]:
        raise ValueError(f"{arguments.out} is one of the inputs. Choose another --out.")
    with _outputs(arguments.out.parent, [arguments.out.name], arguments.overwrite) as (path,):
        model = load(arguments.model)
        parts = [readers.read_part(data, arguments.env) for data in arguments.data]
        features = model._model.features if parts[0].names is not None else None
        z = model.transform(readers.rows_of(parts, features))
        writers.write_latents(path, z, model.latent_names_, readers.labels_of(parts))
    print(f"Wrote {len(z):,} rows to {arguments.out}")
