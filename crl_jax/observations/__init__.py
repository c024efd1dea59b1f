"""How rows arise from the networks' inputs. To add a model, write its file and list it here."""

from crl_jax.observations.base import Observation
from crl_jax.observations.continuous import Continuous
from crl_jax.observations.counts import Counts
from crl_jax.observations.images import Images
from crl_jax.observations.log import Log
from crl_jax.observations.log_counts import LogCounts

# A stored model names its kind. A new fit takes the first that serves `normalize` and the data.
OBSERVATIONS: dict[str, type[Observation]] = {
    "continuous": Continuous,
    "log": Log,
    "counts": Counts,
    "log_counts": LogCounts,
    "images": Images,
}


def choose_observation(normalize: str | None, images: bool) -> type[Observation]:
    for model in OBSERVATIONS.values():
        if (model.normalize, model.takes_images) == (normalize, images):
            return model
    suits = "tables, not images" if images else "images, not tables"
    raise ValueError(f"normalize={normalize!r} applies to {suits}. Leave it out.")
