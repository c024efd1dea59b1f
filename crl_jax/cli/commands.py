"""Each command's function, by its name."""

from argparse import Namespace

from crl_jax.cli.bench import run_bench
from crl_jax.cli.fit import fit
from crl_jax.cli.simulation import write_simulation
from crl_jax.cli.suggest import suggest
from crl_jax.cli.transform import transform
from crl_jax.support.process import use_compilation_cache


def run(arguments: Namespace) -> None:
    use_compilation_cache()
    commands = {
        "simulate": write_simulation,
        "fit": fit,
        "transform": transform,
        "suggest": suggest,
        "bench": run_bench,
    }
    commands[arguments.command](arguments)
