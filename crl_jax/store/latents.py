"""A `Structure` and its density as a record. The kinds and the keys are the file format."""

from dataclasses import replace
from typing import Any

from crl_jax.analysis.responders import Responses
from crl_jax.discover.combined import Combined
from crl_jax.discover.crosstalk import Crosstalk
from crl_jax.discover.extended import Extended
from crl_jax.discover.mechanisms import Mechanisms
from crl_jax.discover.programmes import Responding
from crl_jax.discover.structural import Structural
from crl_jax.discover.structure import Structure
from crl_jax.infer.found import Proposal
from crl_jax.scm import SCM, Interventions, Joint, Laws, Polynomials

Record = dict[str, Any]
KINDS = {
    "linear": Mechanisms,
    "nonlinear": Structural,
    "noisy": Responding,
    "combined": Combined,
    "extended": Extended,
}
_AXES, _GRAPH = ("origin", "unmixing", "loadings"), ("scores", "thresholds", "order", "identified")
_PARTS = ("members", "shares", "strength")


def _fields(part: Any, names: tuple[str, ...]) -> Record:
    return {name: getattr(part, name) for name in names}


def _plain(part: Any) -> Any:
    """Turn nested named tuples into dicts."""
    fields = getattr(part, "_fields", ())
    return dict(zip(fields, map(_plain, part), strict=True)) if fields else part


def to_record(found: Structure) -> Record:
    own = found.density
    record: Record = {"kind": {model: kind for kind, model in KINDS.items()}[type(own)]}
    if isinstance(own, Combined):
        return record | _fields(own, _PARTS) | {"parts": to_record(own.parts)}
    if isinstance(own, Extended):
        added = _fields(own.added, ("whitener", "offset")) | {
            "responses": _plain(own.added.responses)
        }
        more = {"parts": to_record(own.parts), "source": own.source, "added": added}
        return record | more | _fields(found, ("targets", "hits"))
    if isinstance(own, Mechanisms):
        record["control"] = {"noise": own.noise, "offset": own.offset}
        record["intervened"] = {"noise": own.new_noise, "offset": own.new_offset}
    elif isinstance(own, Responding):
        record["control"] = {"noise": own.whitener, "offset": own.offset}
        record |= {
            "responses": _plain(own.responses),
            "curves": own.curves and to_record(own.curves),
        }
    else:
        record["nodes"] = _fields(own, _AXES[:2])
        record |= {"scm": _plain(own.scm), "proposal": _plain(own.proposal)}
    return record | {
        "targets": found.targets,
        "hits": found.hits,
        "coordinates": _fields(found, _AXES),
        "crosstalk": _plain(found.crosstalk),
        "graph": {"weights": found.adjacency, **_fields(found, _GRAPH)},
    }


def _scm(record: Record) -> SCM:
    def with_laws(part: Record) -> Record:
        return part | {"laws": part["laws"] and Laws(**part["laws"])}

    scm, curves = with_laws(record), record["curves"]
    scm["curves"] = curves and (Polynomials if "degrees" in curves else Joint)(**curves)
    scm["interventions"] = Interventions(**with_laws(scm["interventions"]))
    return SCM(**scm)


def _density(record: Record) -> Any:
    if record["kind"] == "nonlinear":
        proposal = Proposal(**record["proposal"])
        return Structural(**record["nodes"], scm=_scm(record["scm"]), proposal=proposal)
    usual = record["control"]["noise"], record["control"]["offset"]
    if record["kind"] == "linear":
        new = record["intervened"]
        return Mechanisms(*usual, record["targets"], new["noise"], new["offset"])
    curves = record.get("curves") and from_record(record["curves"] | {"kind": "nonlinear"})
    return Responding(*usual, Responses(**record["responses"]), curves)


def from_record(record: Record) -> Structure:
    if record["kind"] == "combined":
        parts = from_record(record["parts"])
        return Combined(parts, *(record[name] for name in _PARTS)).structure()
    if record["kind"] == "extended":
        parts, added = from_record(record["parts"]), record["added"]
        added = Responding(**added | {"responses": Responses(**added["responses"])})
        density = Extended(parts, record["source"], added)
        return replace(parts, targets=record["targets"], hits=record["hits"], density=density)
    return Structure(
        **record["coordinates"],
        **{name: record["graph"][name] for name in _GRAPH},
        crosstalk=Crosstalk(**record["crosstalk"]),
        targets=record["targets"],
        adjacency=record["graph"]["weights"],
        density=_density(record),
        hits=record.get("hits"),
    )
