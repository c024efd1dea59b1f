import fcntl
import gc
import os
import pickle
from importlib.metadata import version
from pathlib import Path

import pytest
from processes import Launcher

# Fixtures import the libraries themselves. The process that only starts the workers needs none,
# and a worker's must be loaded after it has its core.
LABELS = ["untreated", "<b>", "=1+1", "NA"]


def pytest_configure():
    """Runs before JAX starts, here and in the commands that tests launch."""
    # Tracing makes millions of objects, and collecting them often is slow.
    gc.set_threshold(50_000)
    # Most programs here run once, so compiling is what takes the time. The product's training
    # programs set their own level, but go without the emitters too. Workers inherit these flags.
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) is None:
        flags = [os.environ.get("XLA_FLAGS", ""), "--xla_backend_optimization_level=0"]
        flags += ["--xla_cpu_use_fusion_emitters=false"] * version("jax").startswith("0.10.")
        os.environ["XLA_FLAGS"] = " ".join(flags).strip()
    elif hasattr(os, "sched_setaffinity"):
        # Thread pools that share cores spend much of them on waiting.
        cores, workers = sorted(os.sched_getaffinity(0)), os.environ["PYTEST_XDIST_WORKER_COUNT"]
        own = cores[int(worker.removeprefix("gw")) :: int(workers)] or cores
        os.sched_setaffinity(0, own)


def pytest_collection_modifyitems(items):
    """Start with the longest files, so that the workers end together."""
    longest = [
        "test_wider_models",
        "test_bench",
        "test_sweep",
        "test_estimator",
        "test_real_data",
        "test_images",
        "test_experiments",
    ]
    longest += ["test_screens", "test_curved_counts", "test_report", "test_search"]
    longest += ["test_docs", "test_contracts", "test_own_pieces", "test_pure_layer", "test_cli"]
    items.sort(key=lambda item: [*longest, item.path.stem].index(item.path.stem))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One for all workers of this run, and new for each run."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(shared_folder):
    from crl_jax.support.process import use_compilation_cache

    gc.freeze()
    os.environ["CRL_JAX_CACHE"] = str(shared_folder / "cache")
    use_compilation_cache()


@pytest.fixture(scope="session")
def once(shared_folder):
    """Compute a value in whichever worker needs it first."""

    def get(name, compute):
        with (shared_folder / f"{name}.pickle").open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if stored := file.read():
                return pickle.loads(stored)
            pickle.dump(value := compute(), file)
            return value

    return get


@pytest.fixture(scope="session")
def data():
    import jax

    from crl_jax.simulate import Design, simulate

    return simulate(jax.random.key(0), Design(d=3, dim_x=12, n=2000, mixing="waves"))


@pytest.fixture(scope="session")
def table(data):
    import numpy as np
    import pandas as pd

    x, env = data.table()
    return pd.DataFrame(x, columns=[f"f{j}" for j in range(12)]), np.array(LABELS)[env]


@pytest.fixture(scope="session")
def model(table, once):
    from crl_jax import CausalRepresentation

    return once(
        "model", lambda: CausalRepresentation(control="untreated", random_state=0).fit(*table)
    )


@pytest.fixture(scope="session")
def quick():
    """An estimator for tests in which accuracy does not matter.

    Steps come in blocks of 200, so any multiple of that shares one compilation. It keeps to the
    paper's model, since so short a training would fail its test and be trained on.
    """
    from crl_jax import CausalRepresentation, Config

    def build(steps=200, config=None, **arguments):
        settings = Config(**{"steps": steps, "max_repairs": 0} | (config or {}))
        defaults = {"random_state": 0, "n_latents": 3, "n_context": 0}
        defaults |= {"mechanisms": "linear", "max_targets": 1}
        return CausalRepresentation(config=settings, **defaults | arguments)

    return build


@pytest.fixture(scope="session")
def fitted_by(data, quick, once):
    """One fit of `data` with two restarts for each method, by its name or its recipe."""

    def get(method):
        name = f"method-{getattr(method, 'name', method)}"
        return once(name, lambda: quick(1000, method=method, n_restarts=2).fit(*data.table()))

    return get


@pytest.fixture(scope="session")
def real_data():
    if "CRL_JAX_DATA" not in os.environ:
        pytest.skip("CRL_JAX_DATA is not set")
    return Path(os.environ["CRL_JAX_DATA"])


@pytest.fixture(scope="session")
def module(tmp_path_factory):
    """Run `python -m ...` to its end, or with `wait=False`, start it."""
    return Launcher(tmp_path_factory)
