"""Which model is kept. Candidates go from the cheapest to the widest, until one passes the checks.

A candidate is a representation, and a model of the latents that is read from it. One paired test on
held-out rows compares any two.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from crl_jax.discover.read_out import ReadOut
from crl_jax.fitting.attempt import Attempt, attempt_of
from crl_jax.fitting.comparison import CLEAR, SPARE, held_out_loss, paired_gain
from crl_jax.fitting.encoding import Encoded
from crl_jax.fitting.networks import WideRuns, continued, linear_map, train
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.sizing import MAX_CONTEXT, free_representation
from crl_jax.fitting.symptoms import STRAIGHT, Symptoms, mistakes_overlap, symptoms_of
from crl_jax.fitting.task import MOST_WIDENED, Task
from crl_jax.infer.found import Found
from crl_jax.verdict.checks.graph import FEEDBACK
from crl_jax.verdict.measures.undecided import backward

# In nats per dimension. A wider model that misfits by so much more than usual is the wrong one too,
# and its freedom only bends the latents.
_ADEQUATE = 0.025
# Folds seldom leave a misfit above this.
_GROSS = 0.05
# Repairs lean on the decoder, which has little to give where most of the variance is noise.
_MOSTLY_NOISE = 0.5
# Past so many dimensions, or with fewer rows to a latent, nothing wider is tried unasked.
_MOST_DIMENSIONS, _FEWEST_ROWS = 32, 100
# How often a candidate is refined, and what that costs in first trainings.
_REFINEMENTS, _REFINING = 2, 3
Candidate = Callable[[], Steps[Attempt | None]]


class Selection:
    """The search for one fit's model, from its `first` candidate.

    Attributes:
        tried: The wider models, in words.
        runs: Their trainings.
        linear: The linear map that took the place of the first candidate, if one did.
    """

    def __init__(self, task: Task, first: Attempt) -> None:
        self.task, self.first, self.best, self.tried = task, first, first, dict[str, None]()
        self.runs = WideRuns(task, first.encoded)
        self.linear: Attempt | None = None
        self._curves_asked = task.arguments["mechanisms"] == "nonlinear"
        self._symptoms, self._refined_already = dict[Attempt, Symptoms](), set[Attempt]()

    def symptoms(self, attempt: Attempt) -> Symptoms:
        if attempt not in self._symptoms:
            self._symptoms[attempt] = symptoms_of(self.task, attempt)
        return self._symptoms[attempt]

    def passes(self, attempt: Attempt) -> bool:
        return not any(self.symptoms(attempt))

    def _is_as_asked(self, attempt: Attempt) -> bool:
        if self._curves_asked:
            return attempt.is_flexible
        return bool(attempt.reader or not self.task.parts)

    def _severity(self, attempt: Attempt) -> tuple[int, Symptoms, float]:
        """Of as many symptoms, those that call for a later candidate are the milder."""
        lacks = self.symptoms(attempt)
        return sum(lacks), lacks, attempt.evidence.total_misfit

    def wins(self, rival: Attempt, best: Attempt) -> bool:
        """Tell whether `rival` is clearly better at the labels, or is no worse and fits better."""
        if self._is_as_asked(rival) != self._is_as_asked(best):
            return self._is_as_asked(rival)
        ours, theirs = rival.evidence, best.evidence
        if rival.reader and not best.reader and ours.total_misfit > ours.usual_misfit + _ADEQUATE:
            return False
        # An acyclic model under which a spared mechanism changes has not explained a loop away.
        back = backward(best.structure, theirs.leeway)
        loops = back is not None and back.max() > FEEDBACK
        if (
            loops
            and rival.reader
            and not best.reader
            and self.symptoms(rival).hits > self.symptoms(best).hits
        ):
            return False
        # A gross misfit that survives is the data's own, and more training only bends the latents.
        if not rival.reader and ours.total_misfit > max(_GROSS, theirs.total_misfit / 2):
            return False
        gain, error = paired_gain(rival, best)
        if gain > CLEAR * error:
            # In nats a row, since a spare dimension dilutes a misfit.
            allowed = max(
                theirs.dimensions * theirs.total_misfit, ours.dimensions * ours.usual_misfit
            )
            return gain > ours.dimensions * ours.total_misfit - allowed
        # In few held-out rows, chance alone can give a misfit in place of a symptom that is gone.
        chance = ours.allowance * (self.symptoms(rival) != self.symptoms(best))
        close = ours.total_misfit <= ours.usual_misfit + chance
        milder = close and self._severity(rival) < self._severity(best)
        fits = milder or (theirs.suspect and ours.total_misfit < theirs.total_misfit / 2)
        # A latent more or less hides symptoms, and must earn its place at the labels.
        return fits and gain >= -CLEAR * error * (rival.structure.d == best.structure.d)

    def _read(
        self, encoded: Encoded, read: Callable[[ReadOut], Found] = ReadOut.linear, seed: int = 0
    ) -> Attempt:
        """Read a representation under the paper's model if that passes, and else by `read`."""
        task, reader = self.task, ReadOut(encoded.seen, seed=seed)
        if task.noise is None and self.passes(narrow := attempt_of(task, encoded)):
            return narrow
        return attempt_of(task, encoded, reader, read(reader))

    def _freed(self) -> Steps[Attempt | None]:
        """Allow several targets and escapers, on as many dimensions as the data fills."""
        self.tried["several targets or escapers"] = None
        task, found = self.task, None
        if not task.widens:
            found = self._read(self.first.encoded)
        elif encoded := (yield from free_representation(self.runs, int(task.noise is not None))):
            found = self._read(encoded)
        # A random start and a linear one fold on different data. Factors need the linear one.
        for start in (1, 0) if task.widens and task.noise is None else ():
            if not (found and self.symptoms(found).misfit):
                break
            # Curves misfit from every start.
            if start or found.evidence.wider or (found.shares < 1).any():
                encoded = yield from self.runs.free(found.architecture.latents, start)
                if encoded and self.wins(rival := self._read(encoded), found):
                    found = rival
        return None if found is None or mistakes_overlap(task, found) else found

    def _again(self, k: int, count: int = 1, repair: int = 0) -> Steps[list[Attempt]]:
        """Take fresh starts the way that the best went, as the recipe's `repair`-th does."""
        task, wide, encoded = self.task, self.best.reader, list[Encoded | None]()
        if not (wide and task.widens):
            encoded += yield from train(task, k, count, repair)
        for _ in range(count if wide and task.widens else 0):
            encoded.append((yield from self.runs.free(k, repair + bool(repair), repair)))
        return [self._read(one) if wide else attempt_of(task, one) for one in encoded if one]

    def _repaired(self, number: int) -> Steps[Attempt | None]:
        """Some folds come back from every start, so later repairs get a spare dimension."""
        task, best, k = self.task, self.best, self.best.architecture.latents
        room = k < min(best.structure.d + MAX_CONTEXT, task.shape[0]) and task.n_context is None
        spare = number > 1 and room and task.recipe.searches and not best.reader
        return next(iter((yield from self._again(k + spare, repair=number))), None)

    def _refined(self, attempt: Attempt) -> Steps[Attempt | None]:
        """Allow curves, laws and clamped nodes, and train the networks on under them."""
        self.tried["curves or other noise"], task, encoded = None, self.task, attempt.encoded
        reader = attempt.reader or ReadOut(encoded.seen)
        found = attempt.structure.density.found if attempt.reader else reader.linear()
        # A noisy table's networks are close to linear, and seldom need to follow.
        trains = task.widens and attempt.architecture.encoder != "factors"
        if not (trains and (task.noise is None or attempt.is_flexible)):
            return attempt_of(task, encoded, reader, reader.widest(found))
        if not attempt.is_flexible:
            # Training cannot undo a false hit, so sets of targets are read under curves first.
            found = reader.widest(found) if reader.has_sets(found) else reader.reordered(found)
        again = yield from self.runs.refined(encoded, reader, found)
        return self._read(again, lambda reader: reader.flexible(found)) if again else None

    def _refine(self, attempt: Attempt) -> Steps[None]:
        """Refine `attempt` if it lacks curves, and again while that helps and is not enough."""
        lacks, small = self.symptoms(attempt), attempt.reading.believed[1].sum() <= MOST_WIDENED
        if attempt in self._refined_already or not (small and (lacks.curves or lacks.clamps)):
            return
        for _ in range(_REFINEMENTS if self.task.widens else 1):
            self._refined_already.add(attempt)
            owed = not self._is_as_asked(self.best)
            if self.passes(self.best) or not (owed or self.task.budget.spend(_REFINING)):
                return
            if (rival := (yield from self._refined(attempt))) is None:
                return
            self._refined_already.add(rival)
            if self.wins(rival, self.best):
                self.best = rival
            elif not self.wins(rival, attempt):
                return
            if (attempt := rival).evidence.total_misfit > _GROSS:
                return

    def _repairs(self) -> Iterator[Candidate]:
        # Folds come from reconstruction, which images are not trained on.
        repairable = self.task.recipe.repair and self.task.is_table and not self._is_mostly_noise()
        for number in range(1, self.task.config.max_repairs + 1 if repairable else 0):
            # A wider model can spread the misfit of a bad optimum thin, and still fail its checks.
            hidden = self.first.evidence.suspect and self.best.reader and not self.passes(self.best)
            if not ((before := self.best).evidence.suspect or hidden):
                return
            yield partial(self._repaired, number)
            # A wider model has had another start already.
            if self.best is before and (before.reader or before.evidence.total_misfit > _GROSS):
                return

    def _candidates(self) -> Iterator[Candidate | None]:
        """Each gives a new representation. None stands for refining the best so far."""
        task, lacks = self.task, self.symptoms(self.best)
        # A fold looks like a curve, and one of the free model's starts opens most.
        freed = lacks.hits or (lacks.curves and lacks.misfit and task.allows_sets)
        if freed := (freed and not lacks.clamps) or (task.noise is not None and task.widens):
            yield self._freed
        yield None
        yield from self._repairs()
        if not freed and task.allows_sets:
            yield self._freed

    def _is_mostly_noise(self) -> bool:
        return (self.first.evidence.reconstruction or 0) > _MOSTLY_NOISE

    def _may_widen(self) -> bool:
        """Tell whether anything wider is allowed, and could be told from the first candidate."""
        task, found = self.task, self.first.evidence
        if not (found.active.any() and (task.recipe.widens or self._curves_asked)):
            return False
        if task.parts or self._curves_asked or (task.max_targets or 1) > 1:
            return True
        # Networks can still sharpen a linear map that drops bends.
        straight = found.bent <= STRAIGHT and not task.config.training
        if straight and self.first.reader and self.first.reader.is_blurred:
            return False
        few = min(found.rows[0], found.rows[1:].sum() / self.first.structure.d) < _FEWEST_ROWS
        return not (few or found.dimensions > _MOST_DIMENSIONS or self._is_mostly_noise())

    def _try_linear_map(self) -> None:
        """Where the mixing is linear, networks can only add error."""
        task, first = self.task, self.first
        if task.widens and not (first.reader or task.has_own_networks or task.config.training):
            encoded = linear_map(task, first.encoded)
            if encoded and paired_gain(rival := attempt_of(task, encoded), first)[0] > -SPARE:
                self.best = self.linear = rival

    def _go_on(self) -> Steps[None]:
        """The cheapest remedy for a misfit is to go on training."""
        task, first = self.task, self.first
        if first.reader or self.linear or not (task.config.max_repairs and first.evidence.suspect):
            return
        if encoded := (yield from continued(task, first.encoded)):
            rival = attempt_of(task, encoded)
            if rival.evidence.total_misfit < first.evidence.total_misfit:
                self.first = self.best = rival
                self.runs = WideRuns(task, encoded)

    def search(self) -> Steps[None]:
        """Leave the best candidate in `best`."""
        self._try_linear_map()
        yield from self._go_on()
        widens = self._may_widen()
        # Settings of a training are a request for one.
        owed = bool(self.task.config.training) and not self.first.trained.history
        for candidate in self._candidates() if widens else self._repairs():
            if widens and self.passes(self.best) and not owed:
                return
            owed = False
            if not candidate:
                yield from self._refine(self.best)
            elif rival := (yield from candidate()):
                self.best = rival if self.wins(rival, self.best) else self.best
                # Curves can hide what further targets gain.
                gain, error = paired_gain(rival, self.best)
                close = rival is self.best or (rival.evidence.wider and gain >= -CLEAR * error)
                if widens and close:
                    yield from self._refine(self.best)
                    yield from self._refine(rival)

    def _rank(self, attempt: Attempt) -> tuple[bool, float]:
        # Repairs change the weights of the loss, and with them the meaning of a method's score.
        if "held_out_score" in (log := attempt.trained.history) and not self.task.recipe.repair:
            return False, float(np.nanmin(log["held_out_score"]))
        # Restarts get no repairs, so one that would need them must not displace a sound fit.
        return attempt.evidence.suspect, held_out_loss(attempt)

    def restarts(self) -> Steps[list[Attempt]]:
        """Take further starts the way that the best went. Return them all, the best first."""
        best, count = self.best, self.task.n_restarts - 1
        if not count:
            return [best]
        self.task.budget.allow_restarts(count)
        if factors := best.architecture.encoder == "factors":
            # A linear map has nothing to train, but the search for its SCM has random starts.
            others = [self._read(best.encoded, seed=1 + seed) for seed in range(count)]
        else:
            others = yield from self._again(best.architecture.latents, count)
        for place, other in enumerate(others if best.is_flexible else ()):
            others[place] = (yield from self._refined(other)) or other
        alike = [one for one in others if one.evidence.wider == best.evidence.wider]
        if factors or best is self.linear:
            # These often differ by rounding alone, which must not decide.
            alike = [one for one in alike if paired_gain(one, best)[0] > SPARE]
        first = min([best, *alike], key=self._rank)
        return [first, *(one for one in (best, *others) if one is not first)]

    def account(self, best: Attempt) -> str:
        """Say which model `best` has, and why."""
        if best is self.linear:
            return "The mixing is linear, so their linear part was fitted again alone, and kept."
        if not (wider := best.evidence.wider):
            tried = " or ".join(self.tried) * (not best.reader)
            return f"A model with {tried} was tried, and did not beat the paper's." * bool(tried)
        said = f"Their model has {' and '.join(wider)}"
        if self._curves_asked or (self.task.parts and len(wider) == 1):
            return f"{said}, as was asked."
        if best is self.first:
            return f"{said}."
        ours, theirs = (max(one.evidence.total_misfit, 0) for one in (best, self.first))
        return (
            f"{said}, because the paper's failed its test and this one won. Held-out rows miss it "
            f"by {ours:.3f} nats per dimension, and the first candidate by {theirs:.3f}."
        )
