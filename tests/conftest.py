import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from crl_jax import CausalRepresentation, Config
from crl_jax.simulate import Design, simulate

ROOT = Path(__file__).parent.parent
LABELS = np.array(["untreated", "<b>", "=1+1", "NA"])


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["CRL_JAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    return simulate(jax.random.key(0), Design(d=3, dim_x=12, n=2000, mixing="waves"))


@pytest.fixture(scope="session")
def table(data):
    x, env = data.table()
    return pd.DataFrame(x, columns=[f"f{j}" for j in range(12)]), LABELS[env]


@pytest.fixture(scope="session")
def model(table):
    return CausalRepresentation(control="untreated", random_state=0).fit(*table)


@pytest.fixture
def quick():
    """An estimator for tests in which accuracy does not matter."""

    def build(steps=100, config=None, **arguments):
        settings = Config(steps=steps, max_repairs=0, **config or {})
        defaults = {"random_state": 0, "n_latents": 3, "n_context": 0}
        return CausalRepresentation(config=settings, **defaults | arguments)

    return build


@pytest.fixture(scope="session")
def real_data():
    if "CRL_JAX_DATA" not in os.environ:
        pytest.skip("CRL_JAX_DATA is not set")
    return Path(os.environ["CRL_JAX_DATA"])


@pytest.fixture(scope="session")
def module():
    """Start `python -m ...` in the checkout, or with `wait`, run it to its end."""

    def start(*arguments, wait=True, env=None):
        command = [sys.executable, "-m", *map(str, arguments)]
        options = {"cwd": ROOT, "text": True, "env": os.environ | (env or {})}
        if wait:
            return subprocess.run(command, capture_output=True, timeout=400, **options)
        return subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE, **options)

    return start
