"""The process that the speed benchmarks time: load, fit once, and save the test rows' latents.

Usage: python -m benchmarks.one_fit DATA.npz OUT.npz METHOD [NAME=VALUE...]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def main(data_path: str, out_path: str, method: str, *settings: str) -> None:
    data, times, latents = np.load(data_path), [], []
    x, x_test = data["x"], data["x_test"]
    graph: dict[str, Any] = {}

    def report(encode: Callable[[np.ndarray], np.ndarray]) -> None:
        latents.append(encode(x_test))
        times.append(time.time())

    if method == "torch":
        from benchmarks import torch_baseline

        torch_baseline.fit(x, int(settings[0]), report)
    else:
        from crl_jax import CausalRepresentation, Config
        from crl_jax.config import parse_settings
        from crl_jax.support.process import use_compilation_cache

        use_compilation_cache()
        config = Config(**parse_settings(settings))
        model = CausalRepresentation(method=method, config=config, random_state=0)
        model.fit(x.reshape(-1, x.shape[2]), env=np.arange(len(x)).repeat(x.shape[1]))
        report(model.transform)
        graph = {"adjacency": model.adjacency_, "scores": model.edge_scores_}
    np.savez(out_path, times=times, latents=latents, **graph)


if __name__ == "__main__":
    main(*sys.argv[1:])
