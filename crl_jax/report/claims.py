"""One plain sentence for each claim."""

from typing import NamedTuple

from crl_jax.analysis.effects import LEVEL
from crl_jax.model.generative import Model
from crl_jax.report.interventions import Intervention
from crl_jax.report.words import counted
from crl_jax.verdict.diagnostics import CLAIMS


class Claim(NamedTuple):
    name: str
    grade: str
    sentence: str


def _effects(model: Model, found: list[Intervention]) -> str:
    n, level = sum(one.acts for one in found), f" at q < {LEVEL}" if model.summary else ""
    return f"{n:,} of {counted(len(found), 'intervention')} act{'s' * (n == 1)}{level}."


def _targets(found: list[Intervention]) -> str:
    placed = sum(one.target is not None for one in found)
    if not placed:
        return "No intervention could be placed on a latent."
    text = f"{counted(placed, 'intervention')} {'is' if placed == 1 else 'are each'} placed on "
    text += "one latent"
    if several := sum(len(one.targets) > 1 for one in found):
        text = f"{counted(placed, 'intervention')} could be placed, {several:,} on several latents"
    if faint := sum(one.acts and one.target is None for one in found):
        text += f"; {faint:,} more act{'s' * (faint == 1)}, but too faintly to place"
    return text + "."


def _latents(model: Model) -> str:
    if (model.structure.targets < 0).all():
        return "No latent was found that an intervention moves."
    text = f"{counted(model.structure.d, 'latent')} {'was' if model.structure.d == 1 else 'were'} "
    text += "found"
    if values := model.diagnostics.reliability.values():
        span = dict.fromkeys(f"{value:.2f}" for value in (min(values), max(values)))
        text += f", with a reliability of {' to '.join(span)}"
    if model.has_programmes:
        text += "; each is a programme, the whole change that its interventions make"
    return text + "."


def _graph(model: Model) -> str:
    edges = int((model.structure.adjacency != 0).sum())
    if model.diagnostics.claims["graph"] == "failed":
        if edges:
            return f"No graph is claimed: the fit has {counted(edges, 'edge')}, not to be trusted."
        return "No graph is claimed, which does not mean that the latents are unrelated."
    if not edges:
        return "No latent was found to act on another."
    verb = "causes" if model.diagnostics.identified == "graph" else "is an ancestor of"
    return f"{counted(edges, 'edge')} say{'s' * (edges == 1)} which latent {verb} which."


def claims(model: Model, found: list[Intervention]) -> list[Claim]:
    sentences = _effects(model, found), _targets(found), _latents(model), _graph(model)
    grades = model.diagnostics.claims
    return [Claim(name, grades[name], text) for name, text in zip(CLAIMS, sentences, strict=True)]
