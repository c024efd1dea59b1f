"""A simulated pooled screen, fitted with the defaults."""

from dataclasses import replace
from typing import Any

from absl import flags

from crl_jax import CausalRepresentation, bench
from crl_jax.bench.suites import CURVED, SCREEN
from crl_jax.simulate import Design
from crl_jax.support.results import markdown
from experiments.launch import FLAGS, launch, seeds
from experiments.results import cell, verdict_cell

_TUNINGS: dict[str, dict[str, Any]] = {
    "saturating": {},
    "peaked": {"mixing": "peaked", "signal": 0.6},
    "narrow": {"mixing": "peaked", "signal": 0.6, "gain": 2 * SCREEN.gain},
    "switch": {"mixing": "switches", "signal": 0.8},
}
# Each flag's field of the design.
_FIELDS = {name: name for name in ("d", "degree", "guides", "idle", "escape", "batches", "depth")}
_FIELDS |= {"controls": "n_control", "context": "n_context", "genes": "dim_x"}
_COLUMNS = ["mcc", "shd", "latents", "wrong_targets", "responders", "false_discoveries", "seconds"]


def design() -> Design:
    fields: dict[str, Any] = {field: FLAGS[name].value for name, field in _FIELDS.items()}
    fields |= _TUNINGS[FLAGS.tuning] | (CURVED if FLAGS.edges == "curved" else {})
    return replace(SCREEN, n=round(FLAGS.cells / (1 - SCREEN.imbalance / 2)), **fields)


def main() -> None:
    model = CausalRepresentation(mechanisms="auto" if FLAGS.curves else "linear")
    table = bench.run({"hybrid": model}, {"screen": design()}, seeds(), out=FLAGS.out)
    records = table.to_dict("records")
    rows = [[r["seed"], *(cell([r], name) for name in _COLUMNS), r["verdict"]] for r in records]
    mean = ["mean", *(cell(records, name) for name in _COLUMNS), verdict_cell(records)]
    print(markdown(["seed", *_COLUMNS, "verdict"], [*rows, mean]))


if __name__ == "__main__":
    for name, field in _FIELDS.items():
        default = getattr(SCREEN, field)
        define: Any = flags.DEFINE_integer if isinstance(default, int) else flags.DEFINE_float
        define(name, default, f"The {field} of crl_jax.simulate.Design.")
    flags.DEFINE_integer("cells", 500, "Per guide, on average.")
    flags.DEFINE_enum("tuning", "saturating", list(_TUNINGS), "How a gene follows its drive.")
    flags.DEFINE_enum("edges", "linear", ["linear", "curved"], "The mechanisms.")
    flags.DEFINE_bool("curves", True, "With --nocurves, mechanisms are taken to be linear.")
    launch(main)
