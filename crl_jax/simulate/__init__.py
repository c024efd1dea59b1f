"""Data with a known truth. Everything takes an explicit key."""

from crl_jax.scm import SCM, intervene, moments
from crl_jax.simulate.balls import BallImages, render_balls, simulate_balls
from crl_jax.simulate.design import Design
from crl_jax.simulate.graphs import random_dag
from crl_jax.simulate.laws import sample_latents
from crl_jax.simulate.mixing import random_mixing
from crl_jax.simulate.simulation import Simulation, simulate
from crl_jax.simulate.truth import Truth

# An `SCM` whose `curves` are given.
CurvedSCM = SCM

__all__ = [
    "SCM",
    "BallImages",
    "CurvedSCM",
    "Design",
    "Simulation",
    "Truth",
    "intervene",
    "moments",
    "random_dag",
    "random_mixing",
    "render_balls",
    "sample_latents",
    "simulate",
    "simulate_balls",
]
