"""Trainings of the hybrid's networks under the heads of wider models."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from scipy.special import logsumexp

from crl_jax.discover.read_out import ReadOut
from crl_jax.fitting.comparison import CLEAR, SPARE
from crl_jax.fitting.encoding import Encoded, encode
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.search import MAX_CONTEXT, Search
from crl_jax.fitting.task import MOST_WIDENED, Task
from crl_jax.fitting.trainer import Run, Trained
from crl_jax.infer.found import Found
from crl_jax.infer.likelihood import Freedom, Setting, first_parameters
from crl_jax.infer.plan import Plan, wider
from crl_jax.infer.refine import Refining, head_of
from crl_jax.methods.base import Params
from crl_jax.methods.hybrid import FreeHybrid
from crl_jax.model.network import Network
from crl_jax.support.spacing import spaced

# Shares of signal. A dimension is spare below the first of a pair, and may be below the second. A
# noisy table's latents can be far fainter.
_HOLLOW, _THIN, _THIN_NOISY = 0.85, (0.85, 0.93), (0.7, 0.85)
_MOST_SIZES = 4


@lru_cache(maxsize=32)
def _with_head(network: Network, method: Callable[..., Any], **more: Any) -> Network:
    usual = network.method
    parts = usual.encoder, usual.decoder, usual.interventions, usual.smooth
    return Network(method(*parts, **more), network.architecture)


def _without_head(network: Network, trained: Trained) -> Trained:
    """Give `trained` the layout of `network`. Only training needs a head, so it stays blank."""
    shapes = network.parameter_shapes["head"]
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return trained._replace(params=trained.params | {"head": blank})


def signal_of(encoded: Encoded) -> np.ndarray:
    """Return (k,): the share of signal in each direction, the least first."""
    signal = encoded.reading.signal
    return np.ones(len(encoded.reading.whitener)) if signal is None else np.linalg.eigvalsh(signal)


def _filled(signal: np.ndarray) -> int:
    return int((signal > _HOLLOW).sum())


def _label_scores(encoded: Encoded) -> np.ndarray:
    """Return (rows,): the log-chance of held-out rows' labels, with a Gaussian for each."""
    own = spaced(ReadOut(encoded.reading).environments, MOST_WIDENED + 1)
    _, mean, cov = (part[own] for part in encoded.seen.moments.whitened())
    held = [spaced(encoded.held[e], 500) for e in own]
    white = (np.concatenate(held) - encoded.seen.moments.mean[0]) @ encoded.seen.whitener
    gaps = white - mean[:, None]
    logits = -0.5 * ((gaps @ np.linalg.inv(cov) * gaps).sum(2).T + np.linalg.slogdet(cov)[1])
    labels = np.arange(len(own)).repeat([len(h) for h in held])
    return logits[np.arange(len(labels)), labels] - logsumexp(logits, axis=1)


def _loses(lean: Encoded, roomy: Encoded) -> bool:
    """Tell whether the dimensions that `lean` lacks hold a latent, however faint."""
    loss = _label_scores(roomy) - _label_scores(lean)
    return bool(loss.mean() > SPARE + CLEAR * loss.std() / len(loss) ** 0.5)


class WideRuns:
    """Trains on the control and the interventions that act in `first`, and encodes all rows."""

    def __init__(self, task: Task, first: Encoded) -> None:
        self.task, self.first, self.diverged = task, first, False
        chosen = spaced(ReadOut(first.reading).environments, MOST_WIDENED + 1)
        acting = np.isin(np.arange(task.interventions + 1), chosen)
        self._search = Search(task if acting.all() else task.of_environments(acting))

    def _design(self, k: int) -> tuple[Network, Plan]:
        network, plan = self._search.task.design(k)
        return network, wider(plan) if self.task.is_table and self.task.noise is None else plan

    def _train(self, network: Network, run: Run) -> Steps[Encoded | None]:
        """Return what `run` makes of the parameters of `network`, or None if it diverges."""
        (trained,) = yield [replace(run, once=True)]
        if not isinstance(trained, Trained):
            self.diverged = True
            return None
        return encode(self.task, network, _without_head(network, trained), self.first)

    def free(self, k: int, start: int, repair: int = 0) -> Steps[Encoded | None]:
        """Train with a Gaussian for each environment. `start` and `repair` count repairs."""
        search = self._search
        network, usual = self._design(k)
        plan = mend(usual, repair) if repair and (mend := self.task.recipe.repair) else usual
        if not self.task.budget.spend(plan.steps / usual.steps):
            return None
        (run,) = search.runs(_with_head(network, FreeHybrid), plan, search.start(network, start))
        return (yield from self._train(network, run))

    def sized(self, start: int) -> Steps[Encoded | None]:
        """Train as `free` does, with the fewest dimensions that leave nothing out."""
        task, best, signal = self.task, None, signal_of(self.first)
        least, enough = (task.n_latents or 1) + (task.n_context or 0), False
        most = min(len(signal) + MAX_CONTEXT, self._search.widest)
        if not task.is_table or (task.n_latents and task.n_context is not None):
            least = most = len(signal)
        # A linear map's bends fill dimensions, and a network's spare ones are hollow.
        k, bounds = (
            (len(signal), _THIN_NOISY) if task.noise is not None else (_filled(signal), _THIN)
        )
        for _ in range(_MOST_SIZES):
            k = int(np.clip(k, min(least, most), most))
            if (found := (yield from self.free(k, start))) is None:
                break
            roomy = best if enough else self.first if k < len(signal) else None
            if found.missing or (roomy and _loses(found, roomy)):
                best, least, k = best if enough else found, k + 1, k + max(found.missing, 1)
            else:
                best, most, enough, signal = found, k - 1, True, signal_of(found)
                if signal[0] > bounds[-1]:
                    break
                k = (_filled(signal) + (signal > bounds[0]).sum() + 1) // 2
            if least > most:
                break
        return best

    def refined(self, start: Encoded, reader: ReadOut, found: Found) -> Steps[Encoded | None]:
        """Go on from the networks of `start`, under what `reader` has `found` in them."""
        search, setting = self._search, Setting.of(reader.moments, found)
        network, plan = self._design(len(found.origin))
        freedom = Freedom.of(found, reader.rules().flexible)
        clamped = found.clamped
        head = head_of(first_parameters(found, setting), freedom, setting, clamped)

        def adjust(_: Params) -> Params:
            return start.trained.params | {"head": jax.tree.map(np.float32, head)}

        trainee = _with_head(network, Refining, guesses=reader.guesses, clamps=bool(clamped.any()))
        (run,) = search.runs(trainee, plan, adjust, 1, (start.trained.params, freedom))
        return (yield from self._train(network, run))
