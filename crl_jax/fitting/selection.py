"""Which model is kept. Candidates go from the cheapest to the widest, until one passes the checks.

A candidate is a representation, and a model of the latents that is read from it. One paired test on
held-out rows compares any two.
"""

from collections.abc import Callable, Iterator
from functools import partial

from crl_jax.discover.read_out import ReadOut
from crl_jax.fitting.attempt import Attempt, attempt_of
from crl_jax.fitting.comparison import CLEAR, SPARE, paired_gain
from crl_jax.fitting.encoding import Encoded
from crl_jax.fitting.scheduler import Steps
from crl_jax.fitting.search import Search, is_mostly_noise
from crl_jax.fitting.symptoms import Symptoms, mistakes_overlap, symptoms_of
from crl_jax.fitting.task import MOST_WIDENED, Task
from crl_jax.fitting.wide_runs import WideRuns
from crl_jax.infer.found import Found
from crl_jax.latents import Structural

# In nats per dimension. A wider model that misfits by so much more than usual is the wrong one too,
# and its freedom only bends the latents.
_ADEQUATE = 0.025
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
    """

    def __init__(self, task: Task, first: Attempt) -> None:
        self.task, self.first, self.best, self.tried = task, first, first, dict[str, None]()
        self.runs, self._usual = WideRuns(task, first.encoded), Search(task)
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
            return bool(attempt.wide and attempt.wide.is_flexible)
        return bool(attempt.wide or not self.task.parts)

    def _severity(self, attempt: Attempt) -> tuple[int, Symptoms, float]:
        """Of as many symptoms, those that call for a later candidate are the milder."""
        lacks = self.symptoms(attempt)
        return sum(lacks), lacks, attempt.evidence.total_misfit

    def wins(self, rival: Attempt, best: Attempt) -> bool:
        """Tell whether `rival` is clearly better at the labels, or is no worse and fits better."""
        if self._is_as_asked(rival) != self._is_as_asked(best):
            return self._is_as_asked(rival)
        ours, theirs = rival.evidence, best.evidence
        if rival.wide and not best.wide and ours.total_misfit > ours.usual_misfit + _ADEQUATE:
            return False
        gain, error = paired_gain(rival, best)
        if gain > CLEAR * error:
            # In nats a row, since a spare dimension dilutes a misfit.
            allowed = max(
                theirs.dimensions * theirs.total_misfit, ours.dimensions * ours.usual_misfit
            )
            return gain > ours.dimensions * ours.total_misfit - allowed
        milder = self._severity(rival) < self._severity(best) and not ours.suspect
        fits = milder or (theirs.suspect and ours.total_misfit < theirs.total_misfit / 2)
        # A latent more or less hides symptoms, and must earn its place at the labels.
        return fits and gain >= -CLEAR * error * (rival.structure.d == best.structure.d)

    def _read(
        self, encoded: Encoded, read: Callable[[ReadOut], Found] = ReadOut.linear, seed: int = 0
    ) -> Attempt:
        """Read a representation under the paper's model if that passes, and else by `read`."""
        task, reader = self.task, ReadOut(encoded.seen, seed)
        if task.noise is None and self.passes(narrow := attempt_of(task, encoded)):
            return narrow
        return attempt_of(task, encoded, Structural.of(encoded.reading, reader, read(reader)))

    def _freed(self) -> Steps[Attempt | None]:
        """Allow several targets and escapers, on as many dimensions as the data fills."""
        self.tried["several targets or escapers"] = None
        task, found = self.task, None
        if not task.widens:
            found = self._read(self.first.encoded)
        elif encoded := (yield from self.runs.sized(int(task.noise is not None))):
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

    def _repaired(self, number: int) -> Steps[Attempt | None]:
        """Start a fit like the best anew, as the recipe's `number`-th repair does."""
        best = self.best
        if not (best.wide and self.task.widens):
            paper = self.first if best.wide else best
            found = yield from self._usual.repaired(paper, range(number, number + 1))
            return None if found is paper else self._read(found.encoded) if best.wide else found
        encoded = yield from self.runs.free(best.architecture.latents, number + 1, number)
        return self._read(encoded) if encoded else None

    def _refined(self, attempt: Attempt) -> Steps[Attempt | None]:
        """Allow curves, laws and clamped nodes, and train the networks on under them."""
        self.tried["curves or other noise"], encoded = None, attempt.encoded
        source = attempt.wide and attempt.wide.source
        reader, found = source or (reader := ReadOut(encoded.seen), reader.linear())
        trains = self.task.widens and attempt.architecture.encoder != "factors"
        # Training cannot undo a false hit, so sets of targets are read under curves first.
        if found.scm.curves is None and (reader.has_sets(found) or not trains):
            found = reader.widest(found)
        if not trains:
            return attempt_of(self.task, encoded, Structural.of(encoded.reading, reader, found))
        found = found.orderless or found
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
            if (attempt := rival).evidence.total_misfit > 2 * _ADEQUATE:
                return

    def _candidates(self) -> Iterator[Candidate | None]:
        """Each gives a new representation. None stands for refining the best so far."""
        task, lacks = self.task, self.symptoms(self.first)
        # A fold looks like a curve, and one of the free model's starts opens most.
        freed = lacks.hits or (lacks.curves and lacks.misfit and task.allows_sets)
        if freed := (freed and not lacks.clamps) or (task.noise is not None and task.widens):
            yield self._freed
        yield None
        for number in range(1, task.config.max_repairs + 1):
            if self.symptoms(before := self.best).misfit:
                yield partial(self._repaired, number)
            # A wider model has had another start already.
            if before.wide and self.best is before:
                break
        if not freed and task.allows_sets:
            yield self._freed

    def _is_hopeless(self) -> bool:
        """Tell whether nothing wider could be told from the first candidate."""
        task, found = self.task, self.first.evidence
        if task.parts or self._curves_asked or (task.max_targets or 1) > 1:
            return not found.active.any()
        few = min(found.rows[0], found.rows[1:].sum() / self.first.structure.d) < _FEWEST_ROWS
        large = found.dimensions > _MOST_DIMENSIONS
        return few or large or is_mostly_noise(self.first) or not found.active.any()

    def search(self) -> Steps[None]:
        """Leave the best candidate in `best`."""
        if self._is_hopeless():
            if not self.first.wide:
                self.best = yield from self._usual.repaired(self.first)
            return
        for candidate in self._candidates():
            if self.passes(self.best):
                return
            if candidate and (rival := (yield from candidate())):
                self.best = rival if self.wins(rival, self.best) else self.best
                # Curves can hide what further targets gain.
                gain, error = paired_gain(rival, self.best)
                if rival is self.best or (rival.evidence.wider and gain >= -CLEAR * error):
                    yield from self._refine(rival)
            elif not candidate:
                yield from self._refine(self.best)

    def restarts(self) -> Steps[list[Attempt]]:
        """Take further starts the way that the best went. Return them all, the best first."""
        best, count, k = self.best, self.task.n_restarts - 1, self.best.architecture.latents
        if not count:
            return [best]
        self.task.budget.allow_restarts(count)
        if best.architecture.encoder == "factors":
            # A linear map has nothing to train, but the search for its SCM has random starts.
            others = [self._read(best.encoded, seed=1 + seed) for seed in range(count)]
        elif best.wide and self.task.widens:
            others = []
            for _ in range(count):
                if encoded := (yield from self.runs.free(k, 0)):
                    others.append(self._read(encoded))
        else:
            others = yield from self._usual.more(k, count)
            others = [self._read(other.encoded) if best.wide else other for other in others]
        for place, other in enumerate(others if best.wide and best.wide.is_flexible else ()):
            others[place] = (yield from self._refined(other)) or other
        alike = [one for one in others if one.evidence.wider == best.evidence.wider]
        if best.architecture.encoder == "factors":
            # These often differ by rounding alone, which must not decide.
            alike = [one for one in alike if paired_gain(one, best)[0] > SPARE]
        # Restarts get no repairs, so one that would need them must not displace a sound fit.
        first = min([best, *alike], key=lambda one: (one.evidence.suspect, self._usual.cost(one)))
        return [first, *(one for one in (best, *others) if one is not first)]

    def account(self, best: Attempt) -> str:
        """Say which model `best` has, and why."""
        if not (wider := best.evidence.wider):
            tried = " or ".join(self.tried) * (not best.wide)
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
