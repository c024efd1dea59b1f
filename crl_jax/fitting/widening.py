"""From the paper's model to a wider one: only where it fails, and only if the wider one wins."""

import numpy as np

from crl_jax.discover.departures import Departures, find_departures
from crl_jax.discover.skeleton import Skeleton
from crl_jax.discover.targets import Changes, group_targets
from crl_jax.fitting.attempt import Attempt
from crl_jax.fitting.bending import bend, is_needed
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.scrutiny import has_strays
from crl_jax.fitting.search import Search, find_attempts, is_mostly_noise
from crl_jax.fitting.task import Task
from crl_jax.fitting.wide_runs import FreeSearch

# What curves or laws must gain, in nats a row, at the average node or at any one. A sound fit of
# the paper's model stays below.
_BENT = (0.003, 0.012)
# The misfit of one intervention, in nats per dimension, past which it may have several targets.
_SEVERAL = 0.025
# The share of an intervention's effect, beyond its best direction, that is more than error.
_BEYOND_ONE = 0.06
# Shares of signal. A dimension that the data does not fill is hollow, beside solid ones.
_HOLLOW, _THIN, _SOLID, _CLEAN = 0.85, 0.93, 0.97, 0.99
# In nats a row, the held-out cross-entropy that a wider model must gain, or may lose if its flaw
# is far smaller.
_MARGIN = 0.004
# In nats per dimension. A wider model that is this much worse than usual is the wrong one too, and
# its freedom only bends the latents.
_ADEQUATE = 0.025
# No curve or law makes the paper's model misfit by this much.
_NOT_CURVES = 0.08
# No repair of the paper's model gains this much.
_FAR_AHEAD = 0.1
# A wider model gets a second start where its flaw is this many times the usual one.
_SOUND = 1.3
# The same for sets of targets. A further dimension or hit hides no flaw below it.
_ABSORBED = 0.6
# Past this many dimensions, the wider models are not tried unasked.
_MOST_DIMENSIONS = 32
_FEWEST_ROWS = 100


def _signal(attempt: Attempt) -> np.ndarray:
    assert attempt.reading.signal is not None
    return np.linalg.eigvalsh(attempt.reading.signal)


def _has_several(attempt: Attempt) -> bool:
    """Tell whether some interventions seem to change more than one mechanism."""
    found, signal = attempt.evidence, _signal(attempt)
    excess = (found.misfit - found.chance - 2 * found.estimation)[1:] * found.active
    # Given room, a network lays a combination along a dimension of its own, which is only a bend.
    hollow = (signal > _HOLLOW).sum() < attempt.structure.d and signal[-2:].min() > _SOLID
    return bool(excess.max() > _SEVERAL or found.stands_out.any() or (hollow and found.suspect))


def _stays_flawed(best: Attempt, pilot: Attempt) -> bool:
    """Tell whether nothing mended a flaw. A hollow dimension only thins it out."""
    found = best.evidence
    thinned = _signal(best).min() < _HOLLOW and found.flaw > _ABSORBED * found.usual_flaw
    return found.suspect or (pilot.evidence.suspect and thinned)


def _is_credible(several: Attempt, features: int) -> bool:
    """Tell sets of targets from single ones whose directions the measurements confuse.

    Those still change one direction each, which sets of targets do only under pure shifts.
    """
    found, reading = several.structure, several.reading
    # Context can be measured cleanly where the latents are not, so only theirs counts.
    signal = reading.signal_of(found.unmixing[: found.d])
    assert signal is not None
    # Noise shows only where there are features to spare.
    if several.architecture.latents < features and signal.mean() > _CLEAN:
        return True
    hits, changes = found.target_matrix, Changes(reading.moments.whitened())
    beyond = (1 - changes.gains.max(0) / changes.divergence)[hits.sum(1) > 1]
    if not beyond.size or beyond.max() > max(_BEYOND_ONE, 4 * (1 - signal.mean())):
        return True
    # More directions than dimensions cannot all be single targets. Their hits may differ by error.
    directions = group_targets(changes, hits.sum(1) > 0, limit=len(hits), exact=False).max() + 1
    return bool(directions > several.architecture.latents)


def _has_spare(attempt: Attempt) -> bool:
    return attempt.structure.d < attempt.architecture.latents or _signal(attempt).min() < _THIN


def _is_worse(lean: Attempt, roomy: Attempt) -> bool:
    """Tell whether a fit needs the dimension that seemed to be spare."""
    behind = lean.contrast - roomy.contrast > 3 * _MARGIN
    # One that is thin, but not hollow, may be a latent that is poorly measured.
    if behind and _signal(roomy).min() > _HOLLOW:
        return True
    # Without a spare one the networks may fold, so it can stay as context.
    context = roomy.structure.d < roomy.architecture.latents and not roomy.evidence.suspect
    return context and (lean.evidence.suspect or behind)


def _wins(wide: Attempt, narrow: Attempt) -> bool:
    """Compare on held-out rows, by how well each tells the environments apart and fits them."""
    ours, theirs = wide.evidence, narrow.evidence
    if ours.flaw > ours.usual_flaw + _ADEQUATE:
        return False
    if np.any(ours.held):
        # A held node is told from the control by how far its latent is stretched, not by its fit.
        return ours.flaw < theirs.flaw
    if (gain := narrow.contrast - wide.contrast) > _MARGIN:
        return ours.flaw < max(theirs.flaw, ours.usual_flaw)
    return gain > -_MARGIN and theirs.suspect and ours.flaw < theirs.flaw / 2


def _has_too_few_rows(task: Task, pilot: Attempt) -> bool:
    """Tell whether held-out rows are too few to choose a model that was not asked for."""
    asked = task.arguments["mechanisms"] == "nonlinear" or (task.max_targets or 1) > 1
    rows = pilot.evidence.rows
    return not asked and min(rows[0], rows[1:].sum() / pilot.structure.d) < _FEWEST_ROWS


def _departures(attempt: Attempt) -> Departures:
    return find_departures(attempt.reading, Skeleton.of(attempt.structure))


class Widening:
    """The search for one fit's model.

    Attributes:
        tried: The wider models that were trained, in words.
        narrow: The fit under the paper's model that they were compared with.
    """

    def __init__(self, task: Task, pilot: Attempt) -> None:
        self.task, self.pilot, self.narrow, self.tried = task, pilot, pilot, dict[str, None]()
        # Numbered apart, so that no two trainings share a seed.
        self._usual, self._free = Search(task, trained=1000), FreeSearch(task, trained=2000)
        self._mechanisms, self._of_pilot = task.arguments["mechanisms"], _departures(pilot)

    @property
    def departs(self) -> bool:
        """Whether the pilot fails the test of its mechanisms."""
        return self._fails(self.pilot) is not None

    def _fails(self, attempt: Attempt) -> str | None:
        """Test the linear Gaussian mechanisms of `attempt`, and name what is to be tried."""
        found = self._of_pilot if attempt is self.pilot else _departures(attempt)
        small = attempt.architecture.latents <= _MOST_DIMENSIONS
        if found.held.any() and attempt.evidence.suspect and small:
            return "do-interventions"
        close = attempt.evidence.typical(attempt.evidence.misfit) < _NOT_CURVES
        bent = self._mechanisms == "auto" and small and close and found.exceed(*_BENT)
        return "curves or other noise" if bent or self._mechanisms == "nonlinear" else None

    def _challenged(self, search: Search, attempt: Attempt) -> Steps[Attempt]:
        """Return `attempt`, or if it fails its test, a wider model that beats it."""
        if not attempt.evidence.active.any() or (failure := self._fails(attempt)) is None:
            return attempt
        self.tried[failure] = None
        if (wide := (yield from bend(search, attempt))) is None or self._mechanisms == "nonlinear":
            return wide or attempt
        if is_needed(wide):
            return wide if _wins(wide, attempt) else attempt
        # More training alone can win, and the wider model must not take the credit.
        return search.better(attempt, search.examine(wide.network, wide.trained))

    def _settled(self, search: Search, attempt: Attempt, done: int) -> Steps[Attempt]:
        """Challenge `attempt`. Unless a sound fit comes of that, go on after `done` repairs."""
        best = yield from self._challenged(search, attempt)
        found, repairs = best.evidence, range(done + 1, self.task.config.max_repairs + 1)
        if found.wider and best is not attempt:
            # Curves can half hide a fold that only a later repair opens.
            may_narrow = self._mechanisms == "auto" and search is self._usual
            if may_narrow and found.suspect and not np.any(found.held):
                opened = yield from search.repaired(attempt, repairs)
                ahead = not opened.evidence.suspect and opened.contrast < best.contrast
                if ahead and self._fails(opened) is None:
                    return opened
            # The narrower model cannot judge a start for this one, so a new one is taken as it is.
            if repairs and found.flaw > _SOUND * found.usual_flaw:
                for start in (yield from search.more(found.dimensions, repair=repairs[0])):
                    best = search.better(best, (yield from self._challenged(search, start)))
            return best
        if (
            not found.suspect
            or (repaired := (yield from search.repaired(attempt, repairs))) is attempt
        ):
            return best
        return search.better(best, (yield from self._challenged(search, repaired)))

    def _several(self) -> Steps[Attempt | None]:
        """Find how many dimensions the data fills, and then the sets of targets."""
        task, search = self.task, self._free
        least = (task.n_latents or 1) + (task.n_context or 0)
        fixed = task.n_latents is not None and task.n_context is not None
        filled = (signal := _signal(self.pilot))[signal > _HOLLOW]
        k = least if fixed else max(len(filled), least)
        # Many latents leave error in nearly every dimension, so most only seem to be hollow.
        crowded = len(signal) > _MOST_DIMENSIONS and 2 * (filled > _SOLID).sum() <= len(filled)
        if crowded and not (fixed or task.parts):
            return None
        if k > _MOST_DIMENSIONS or not (
            attempts := (yield from search.more(min(k, search.widest)))
        ):
            return None
        self.tried["several targets"] = None
        best = attempts[0] if fixed else (yield from search.grown(attempts[0]))
        while (k := best.architecture.latents) > least and _has_spare(best):
            leaner = yield from search.more(k - 1)
            if not leaner or leaner[0].evidence.missing_dimensions or _is_worse(leaner[0], best):
                break
            (best,) = leaner
        # Further hits can absorb most of a fold, so a small flaw is worth another start.
        found = best.evidence
        if task.config.max_repairs and _ABSORBED < found.flaw / found.usual_flaw <= 1:
            for rival in (yield from search.more(found.dimensions, repair=1)):
                best = search.better(best, rival)
        return best if task.parts or _is_credible(best, search.widest) else None

    def _as_repair(self, start: Attempt) -> Attempt | None:
        """Return a sound fit of the paper's model, if free targets all came out single."""
        if start.evidence.wider or start.evidence.suspect:
            return None
        found = self._usual.examine(start.network, start.trained)
        return None if found.evidence.suspect else found

    def _restarted(
        self, best: Attempt, search: Search, others: list[Attempt]
    ) -> Steps[list[Attempt]]:
        """Take each other start the way that `best` went, and put the best of that kind first."""
        if (count := self.task.n_restarts - 1) and not others:
            self.task.budget.allow_restarts(count)
            others = yield from search.more(best.architecture.latents, count)
        attempts = [best]
        for other in others:
            attempts.append((yield from self._challenged(search, other)))
        alike = (one for one in attempts if one.evidence.wider == best.evidence.wider)
        first = min(alike, key=lambda one: (one.evidence.suspect, search.cost(one)))
        return [first, *(one for one in attempts if one is not first)]

    def attempts(self) -> Steps[list[Attempt]]:
        """Return what `find_attempts` does, under the narrowest model that the data allows."""
        task, pilot, start, several = self.task, self.pilot, None, None
        hopeless = not pilot.evidence.active.any() or is_mostly_noise(pilot)
        if (hopeless or _has_too_few_rows(task, pilot)) and not task.parts:
            return (yield from find_attempts(task, pilot))
        held, failure = self._of_pilot.held.any(), self._fails(pilot)
        may = task.max_targets != 1
        if at_once := bool(task.parts or (may and not held and _has_several(pilot))):
            start = yield from self._several()
        if start and not task.parts and (repaired := self._as_repair(start)):
            pilot, start, failure = repaired, None, self._fails(repaired)
        if start and (task.parts or _is_promising(start, pilot)):
            several = yield from self._settled(self._free, start, 0)
            if task.parts or _is_sound(several, pilot):
                return (yield from self._restarted(several, self._free, []))

        # A fold looks like a curve, so a first repair goes before any wider model.
        repairs = (
            min(task.config.max_repairs, int(not held)) if failure else task.config.max_repairs
        )
        self.narrow, *others = yield from find_attempts(task, pilot, repairs)
        best = yield from self._settled(self._usual, self.narrow, repairs)
        # An encoder can bend until two targets nearly pass for one, which leaves a mild flaw.
        signs = _has_several(best) or best.evidence.blurred.any() or _stays_flawed(best, pilot)
        if may and not at_once and (signs or has_strays(best)):
            task.budget.allow_pilot()
            start = yield from self._several()
        # Curves can hide a second target, but nothing else is to come of single ones.
        hopeful = start and not several and (start.evidence.wider or self._fails(start))
        if start and hopeful and not _is_beaten(start, best):
            several = yield from self._settled(self._free, start, 0)
        if several and several.evidence.wider and _wins(several, best):
            return (yield from self._restarted(several, self._free, []))
        if best.structure.hits is None:
            return [best, *others]
        return (yield from self._restarted(best, self._usual, others))

    def account(self, best: Attempt) -> str:
        """Say which model `best` has, and why."""
        if not (wider := best.evidence.wider):
            tried = " or ".join(self.tried)
            return f"A model with {tried} was tried, and did not beat the paper's." * bool(tried)
        asked = self._mechanisms == "nonlinear" or (self.task.parts and len(wider) == 1)
        why = "as was asked" if asked else "because the paper's failed its test and this one won"
        ours, theirs = max(best.evidence.flaw, 0), max(self.narrow.evidence.flaw, 0)
        return (
            f"Their model has {' and '.join(wider)}, {why}. Held-out rows miss it by {ours:.3f} "
            f"nats per dimension, and the paper's by {theirs:.3f}."
        )


def _is_promising(start: Attempt, pilot: Attempt) -> bool:
    """Tell whether freeing the targets helped. A fold stays as it was, and needs a repair first."""
    found = start.evidence
    mended = bool(found.wider) and (not found.suspect or found.flaw < pilot.evidence.flaw / 2)
    return mended or pilot.contrast - start.contrast > _FAR_AHEAD


def _is_beaten(start: Attempt, best: Attempt) -> bool:
    """Tell whether a sound fit of the paper's model is ahead of a flawed one with free targets."""
    sound = not (best.evidence.suspect or best.evidence.wider)
    return sound and start.evidence.suspect and best.contrast < start.contrast - _MARGIN


def _is_sound(several: Attempt, pilot: Attempt) -> bool:
    """Tell whether a model of several targets makes a search under the paper's needless."""
    found, hits = several.evidence, several.structure.target_matrix
    # With curves or laws, two nodes that are only hit together can mimic two single targets.
    if len(found.wider) > 1 and np.unique(hits, axis=1).shape != hits.shape:
        return False
    clear = not found.suspect or pilot.contrast - several.contrast > _FAR_AHEAD
    return bool(found.wider) and clear and _wins(several, pilot)
