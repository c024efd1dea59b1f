"""New rows under a treatment."""

from typing import Any

import numpy as np

from crl_jax.model.generative import Model
from crl_jax.model.prediction import Predictor
from crl_jax.model.reach import draw_within_reach, round_trip
from crl_jax.model.treatment import Treatment, draw
from crl_jax.observations.continuous import Continuous


def _inputs(model: Model, rng: np.random.Generator, n: int, treatment: Treatment) -> np.ndarray:
    """Draw what `observation` takes back. Only what was seen is held to the decoder's reach."""
    if model.reach is None or treatment.hits.any(1).sum() > 1:
        return model.inputs_of(draw(model, rng, n, treatment))

    def some(rows: int) -> tuple[np.ndarray, np.ndarray]:
        h = draw(model, rng, rows, treatment)
        return round_trip(model.network, model.params, model.structure.unmixing, h)

    return model.restored(draw_within_reach(some, n, model.reach))


def sample(model: Model, n: int, treatment: Treatment, seed: Any) -> np.ndarray:
    """Return (n, ...), whose mean changes as `Predictor` has it."""
    rng, observation = np.random.default_rng(seed), model.observation
    x = _inputs(model, rng, n, left := treatment.effective(model))
    if not (model.changes and treatment.labels and isinstance(observation, Continuous)):
        if (treatment.amounts != 1).any():
            raise ValueError("Doses can be sampled only in a table. Pass a list of interventions.")
        return observation.draw(rng, x)[:, model.present]
    predictor = Predictor(model)
    predictor.warn(treatment)
    change = predictor.predict(treatment).change
    missed = predictor.outcomes.short_of(left, change, predictor.floor(left))
    return observation.draw(rng, x, missed)[:, model.present]
