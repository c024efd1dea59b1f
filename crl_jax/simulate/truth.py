"""The causal model of a design: its graph, its mechanisms and the interventions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.scm.model import SCM, intervene, total_effects
from crl_jax.simulate.curves import CURVES
from crl_jax.simulate.design import PARENT_SCALE, Design
from crl_jax.simulate.graphs import random_dag, signed_uniform
from crl_jax.simulate.target_sets import as_matrix, random_sets

_LOOP_GAIN = 0.8


class Truth(NamedTuple):
    """The model behind a simulation.

    Attributes:
        scms: One SCM per environment, stacked on a leading axis. The control is first.
        targets: (environments - 1,), the node of each intervention, or -1. In a design with sets
            of targets, (environments - 1, most), padded with -1.
        hidden: (environments, d), the correlation of each noise term with a hidden cause, if any.
    """

    scms: SCM
    targets: Array
    hidden: Array | None = None

    @property
    def adjacency(self) -> Array:
        """(d, d): [i, j] is the weight of the edge i -> j in the control."""
        return self.scms.adjacency[..., 0, :, :]

    @property
    def target_matrix(self) -> Array:
        """(environments - 1, d): true where an intervention hits a node."""
        *outer, environments, d = self.scms.mean.shape
        return as_matrix(self.targets.reshape(*outer, environments - 1, -1), d)

    def scm(self, environment: int | Array) -> SCM:
        """Return the SCM of one environment."""
        return jax.tree.map(lambda leaf: leaf[environment], self.scms)


def _sets(key: Array, design: Design) -> Array:
    """Return (sets,), or (sets, most) if some have several nodes."""
    if design.hits > 1:
        return random_sets(key, design.d - design.unhit, design.sets, design.hits)
    if not design.targets:
        return jnp.arange(design.sets)
    if not any(isinstance(entry, tuple) for entry in design.targets):
        return jnp.array(design.targets)
    sets = [entry if isinstance(entry, tuple) else (entry,) for entry in design.targets]
    most = max(1, *map(len, sets))
    return jnp.array([(*nodes, *[-1] * (most - len(nodes))) for nodes in sets])


def _with_loop(key: Array, adjacency: Array, design: Design) -> Array:
    """Add an edge from a node to a random ancestor. A graph without edges first gets one."""
    d, (pair_key, sign_key) = design.d, jax.random.split(key)
    adjacency = jnp.where(adjacency.any(), adjacency, adjacency.at[0, 1].set(design.weight[1]))
    # No curve is steeper than its weight, so this bounds the gain with any intervention too.
    reach = total_effects(jnp.abs(adjacency)) - jnp.eye(d)
    i, j = jnp.divmod(jax.random.categorical(pair_key, jnp.log(reach.ravel())), d)
    weight = jnp.minimum(design.feedback, _LOOP_GAIN / reach[i, j])
    return adjacency.at[j, i].set(weight * jax.random.rademacher(sign_key, ()))


def _control(key: Array, design: Design) -> Any:
    keys, d = jax.random.split(key, 5), design.d
    adjacency = random_dag(keys[0], d, design.degree, design.weight)
    if design.feedback:
        adjacency = _with_loop(jax.random.fold_in(key, 7), adjacency, design)
    parts = adjacency, jnp.zeros(d), jax.random.uniform(keys[1], (d,), float, *design.variance)
    if design.curves in CURVES:
        return SCM(*parts, CURVES[design.curves](jax.random.fold_in(key, 5), d))
    return SCM(*parts)


def random_truth(key: Array, design: Design) -> Truth:
    """Draw a graph, its mechanisms and the interventions."""
    keys, control = jax.random.split(key, 5), _control(key, design)
    sets = jnp.concatenate([_sets(jax.random.fold_in(key, 6), design)] * design.guides)
    none = jnp.full_like(sets[:1], -1)
    listed = jnp.concatenate([none, sets, none.repeat(design.idle, 0)])
    order = jnp.pad(1 + jax.random.permutation(keys[2], design.interventions), (1, 0))
    targets, kinds = listed[order], np.roll(np.resize(design.kinds, len(listed)), 1)

    def is_kind(kind: str) -> Array:
        return jnp.asarray(kinds == kind)[order].reshape(-1, *[1] * (targets.ndim - 1))

    means = signed_uniform(keys[3], targets.shape, design.shift)
    variances = jax.random.uniform(keys[4], targets.shape, float, *design.new_variance)
    variances = jnp.where(is_kind("shift"), control.variance[targets], variances * ~is_kind("do"))
    scales = jnp.array([PARENT_SCALE[kind] for kind in kinds])[order]

    def apply(scale: Array, *changes: Array) -> Any:
        scm = control
        for target, mean, variance in zip(*map(jnp.atleast_1d, changes), strict=True):
            scm = intervene(scm, target, mean, variance, scale)
        return scm

    hit = as_matrix(targets.reshape(len(targets), -1), design.d)
    hidden = design.confounding * jnp.where(hit, scales[:, None], 1) if design.confounding else None
    return Truth(jax.vmap(apply)(scales, targets, means, variances), targets[1:], hidden)
