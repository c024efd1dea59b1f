"""Where the search for a linear SCM starts: the noise terms, and which of them each hit changes.

With the control white, the noise terms are a rotation away. In those coordinates the nodes that an
intervention spares are still white together, whatever the graph.
"""

from itertools import combinations
from math import comb
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from crl_jax.infer.hits import Rules
from crl_jax.infer.moments import Moments, outer

_STEPS, _MOST_SETS, _MOST_SEARCHED = 120, 400, 64
# The price of a hit, and the distance from white that counts as none. Each pair suits another
# amount of error.
_SEARCHES = np.array([(0.6, 0.02), (1.0, 0.02), (0.6, 0.1), (0.3, 0.3)], np.float32)
# That distance starts so many times as large, which smooths the cost.
_SMOOTHING, _SOFTNESS = 5.0, 0.3
# Among more nodes than this, a random start finds nothing.
_FEW_NODES, _RANDOM = 24, 14
# The squared sine with the directions before it, past which one is taken for another node's.
_APART = 0.3
# So many are kept. They take at most this share of a direction's variance for error.
STARTS, _MOST_ERROR = 6, 0.6
# In rows, the weight of an empty graph in the first guess at one.
_SHRINKAGE = 50.0
# Taking the error off can leave less variance than this, or none.
_LEAST_VARIANCE = 0.05


class Starts(NamedTuple):
    """The best first. Each has a leading axis of starts.

    Attributes:
        loadings: (k, k), of each noise term on the whitened scores.
        weights: (k, k), of the edges.
        hits, mean, log_sd: (environments, k), of the noise terms.
    """

    loadings: Array
    weights: Array
    hits: Array
    mean: Array
    log_sd: Array

    @classmethod
    def of(cls, loadings: Any, hits: Any, noise: Moments) -> "Starts":
        """Make one start, given the moments of its `noise` terms.

        Cut off alone, a node is what is then independent of all other noise terms.
        """
        xp, alone = noise.cov.__array_namespace__(), hits & (hits.sum(1, keepdims=True) == 1)
        (values, axes), eye = xp.linalg.eigh(noise.cov), xp.eye(len(loadings))
        precision = axes / values.clip(_LEAST_VARIANCE)[:, None] @ axes.mT
        shares = alone * noise.size[:, None] / (noise.size @ alone + _SHRINKAGE)
        effects = (precision * (shares / precision.diagonal(0, 1, 2))[:, None]).sum(0)
        weights = eye - xp.linalg.inv(eye + effects * (1 - eye))
        log_sd = 0.5 * xp.log(noise.cov.diagonal(0, 1, 2).clip(_LEAST_VARIANCE))
        return cls(loadings, weights, hits, noise.mean, log_sd)


def _sets(k: int) -> np.ndarray:
    """Return (sets, k): those of one node, of two, and so on while they are not too many."""
    most = max(m for m in range(1, k + 1) if m == 1 or _count(k, m) <= _MOST_SETS)
    chosen = (own for size in range(most) for own in combinations(range(k), size + 1))
    return np.array([np.isin(np.arange(k), own) for own in chosen])


def _count(k: int, most: int) -> int:
    return sum(comb(k, size + 1) for size in range(most))


def _of_directions(change: Array, weight: Array) -> Array:
    """Return a rotation whose rows are near the main axes of `change` (environments, k, k).

    An intervention on one node changes the data along that node's noise alone.
    """
    values, vectors = jnp.linalg.eigh(change)
    directions, clarity = vectors[..., -1], weight * values[:, -1]

    def pick(rest: Array, _: None) -> tuple[Array, Array]:
        apart = (rest**2).sum(1)
        best = jnp.argmax(apart * clarity / (clarity + change.shape[1] ** 2))
        axis = rest[best] * jax.lax.rsqrt(apart[best] + 1e-9)
        return rest - jnp.outer(rest @ axis, axis), directions[best] * (apart[best] > _APART)

    chosen = jax.lax.scan(pick, directions * (weight > 0)[:, None], length=change.shape[1])[1]
    left, _, right = jnp.linalg.svd(chosen)
    return left @ right


def _search(key: Array, white: Moments, rules: Rules, several: bool) -> tuple[Array, Array]:
    """Search from closed forms and at random. Each intervention softly picks the nodes it hits.

    A pick costs the logarithm of the spared nodes' distance from white, and a price for each hit.

    Returns:
        Rotations (starts, k, k), whose rows give the noise terms, and their hits (starts,
        environments, k). Each search's best comes before any second best, and repeats come last.
    """
    k, acts = white.mean.shape[1], rules.limits > 0
    sets, eye = _sets(k) if several else np.eye(k, dtype=bool), jnp.eye(k)
    table = jnp.asarray(sets)
    spared = outer(~sets).reshape(len(sets), -1).astype(np.float32)
    barred = jnp.where(sets.sum(1) > rules.limits.clip(1)[:, None], jnp.inf, 0)
    # Of very many interventions, evenly spaced ones are enough to turn a start.
    everyone, some = slice(None), slice(None, None, -(-len(acts) // max(_MOST_SEARCHED, 4 * k)))

    def costs(turn: Array, price: Array, floor: Array, among: slice) -> Array:
        size, mean, cov = Moments(*(part[among] for part in white)).transform(turn)
        chance = k**2 / 4 / size.clip(1)[:, None]
        gaps = (cov - eye) ** 2 / 4 + mean[:, None] ** 2 / 2 * eye
        distance = gaps.reshape(-1, k * k) @ spared.T
        return jnp.log(distance + floor + chance) + price * sets.sum(1) + barred[among]

    def softly(turn: Array, price: Array, floor: Array) -> Array:
        each = costs(turn, price, floor, some)
        # Capped, since chances too small for a float32 make its products very slow.
        near = jnp.minimum(each, jax.lax.stop_gradient(each).min(1, keepdims=True) + 9)
        return -_SOFTNESS * jax.nn.logsumexp(-near / _SOFTNESS, 1) @ acts[some]

    def search(turn: Array, price: Array, floor: Array) -> tuple[Array, Array, Array]:
        def advance(carry: tuple[Array, Array], done: Array) -> tuple[tuple[Array, Array], None]:
            turn, drift = carry
            pull = jax.grad(softly)(turn, price, floor * _SMOOTHING ** (1 - done)) @ turn.T
            drift = 0.7 * drift + (pull - pull.T) / (jnp.linalg.norm(pull - pull.T) + 1e-9)
            half = 0.06 * k**0.5 * (1 - done) ** 2 * drift
            return (jnp.linalg.solve(eye + half, (eye - half) @ turn), drift), None

        turn = jax.lax.scan(advance, (turn, 0 * turn), jnp.arange(_STEPS) / _STEPS)[0][0]
        each = costs(turn, price, floor, everyone)
        return each.min(1) @ acts, turn, rules.founded(table[each.argmin(1)] & acts[:, None])

    # Without a shift a covariance points two ways, so the means get a start and it gets another.
    spread = (white.cov - eye) @ (white.cov - eye)
    changes = jnp.stack([outer(white.mean) + 0.05 * spread, spread])
    turns = jax.vmap(_of_directions, (0, None))(changes, white.size * rules.founders)
    searches = _SEARCHES if k <= _FEW_NODES else _SEARCHES[:1]
    turns = jnp.broadcast_to(turns, (len(searches), *turns.shape))
    if several and k <= _FEW_NODES:
        drawn = jax.random.uniform(key, (len(searches), _RANDOM, k, k), minval=-1)
        turns = jnp.concatenate([turns, jnp.linalg.qr(drawn)[0]], 1)
    cost, turns, hits = jax.vmap(jax.vmap(search, (0, None, None)))(turns, *searches.T)
    best = np.arange(len(searches)), jnp.argsort(cost).T
    turns, hits = turns[best].reshape(-1, k, k), hits[best].reshape(-1, *hits.shape[2:])
    # This sum is the same for starts that only number their nodes otherwise.
    marks = jnp.sin(np.sqrt(np.arange(len(acts), dtype=np.float32) + 2) @ hits).sum(-1)
    repeats = jnp.tril(jnp.abs(marks - marks[:, None]) < 1e-4, -1).any(1)
    return turns[fresh := jnp.argsort(repeats, stable=True)], hits[fresh]


def find_starts(key: Array, seen: Moments, error: Array, rules: Rules, several: bool) -> Starts:
    """Search the scores without their `error` (environments, k, k).

    Args:
        several: An intervention may hit several nodes, which takes random starts too. It is static.
    """
    with jax.default_matmul_precision("highest"):
        whitener, white = seen.whitener(), seen.whitened()
        shares, axes = jnp.linalg.eigh(whitener @ error[0] @ whitener)
        colouring = axes * jnp.sqrt(1 - shares.clip(0, _MOST_ERROR)) @ axes.T
        clean = white._replace(cov=white.cov - white.cov[0] + colouring @ colouring)
        clean = clean.transform(jnp.linalg.inv(colouring))
        turns, hits = (part[:STARTS] for part in _search(key, clean, rules, several))
        return jax.vmap(Starts.of)(turns @ colouring, hits, jax.vmap(clean.transform)(turns))
