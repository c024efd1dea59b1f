"""Checks of the claim `graph`: are the edges right?"""

from collections.abc import Iterator, Sequence

import numpy as np

from crl_jax.discover.graph import ancestors
from crl_jax.discover.structure import SHIFT_ONLY
from crl_jax.verdict import null
from crl_jax.verdict.evidence import NoisyEvidence
from crl_jax.verdict.finding import DOUBTFUL, OK, Case, Dispute, Finding, listed, measured

_CONTRADICTED = "The data contradict the {edges}: {}. The graph follows you all the same."
_UNUSED = "The {edges} could not be used, because {}."
_REASONS = {
    "reversed": (DOUBTFUL, _CONTRADICTED, "they put the effect before the cause"),
    "seen": (DOUBTFUL, _CONTRADICTED, "left to themselves, they show such an edge"),
    "unseen": (DOUBTFUL, _CONTRADICTED, "they show no such edge, or one too weak to see"),
    "one latent": (DOUBTFUL, _UNUSED, "the data put both ends on one latent"),
    "clash": (DOUBTFUL, _UNUSED, "a required edge between the same latents rules that out"),
    "no latent": (DOUBTFUL, _UNUSED, "one end moves no latent"),
    "no graph": (OK, _UNUSED, "no graph is claimed"),
}
# In nats a row: at the average latent, and at any one.
_DRIFT, _OWN_DRIFT = 0.0011, 0.006
# A slightly bent representation shows nearly this much under pure shifts.
_FAINT_CHANGE = 0.04
_REMEDY = "Add interventions that change a latent's variance or cut it from its causes."
# The wrong entries to be expected, per latent. One open pair alone is no doubt.
_UNDECIDED_DOUBT, _FEWEST_LATENTS = 0.22, 5
_NAMED = 3
# In thresholds of an edge, and in log-odds.
FEEDBACK, _UNCUT = 1.5, 0.0


def of_known_edges(disputes: Sequence[Dispute]) -> Iterator[Finding]:
    for kind, why in dict.fromkeys((one.kind, one.why) for one in disputes):
        own = [f"{d.cause!r} -> {d.effect!r}" for d in disputes if (d.kind, d.why) == (kind, why)]
        grade, form, cause = _REASONS[why]
        edges = f"{kind} edge{'s' * (len(own) > 1)} {', '.join(own)}"
        yield Finding(grade, form.format(cause, edges=edges), claim="graph")


def known_edges(case: Case) -> Iterator[Finding]:
    """Do the data agree with the edges that the user required or forbade?"""
    return of_known_edges(case.disputes)


def edge_drift(case: Case) -> Iterator[Finding]:
    """Does an edge keep its weight where its cause is intervened on?"""
    found = case.evidence
    if found.all_rows is None or not (tested := found.all_rows.drift.freedom > 0).any():
        return
    gain, freedom, rows = (part[tested] for part in found.all_rows.drift)
    growth = found.growth * found.leeway
    own = gain / null.bound(_OWN_DRIFT * growth, null.excess(freedom, len(gain)) / 2 / rows)
    chance = null.excess(freedom.sum()) / 2 / rows.mean()
    ratio = max(gain.sum() / null.bound(_DRIFT * case.d * growth, chance), own.max())
    worst = np.flatnonzero(tested)[gain >= gain.max() / 2].tolist()
    yield measured(
        "edge_drift",
        float(ratio),
        (1, np.inf),
        f"The edges into {listed([case.names[j] for j in worst])} change where their causes are "
        "intervened on, which no curve explains. A hidden common cause does that, and adds false "
        "edges; so does a further target. Pass what the latents may share as a covariate.",
        claim="graph",
    )


def pure_shifts(case: Case) -> Iterator[Finding]:
    """Do the interventions change more than means?"""
    # The first two explain a missing graph by themselves.
    if case.caveat or case.evidence.blurred.any() or case.shifts.decides:
        return
    change = case.evidence.covariance_change
    if case.identified == "span" and change >= SHIFT_ONLY:
        yield Finding(DOUBTFUL, "This method claims no graph, so its latents may be mixed.")
    elif case.identified == "span":
        yield Finding(
            DOUBTFUL,
            "The interventions are pure shifts: they move means and leave the covariance as it "
            "was. The graph cannot be identified, and the latents only up to a linear map; those "
            f"returned are the independent ones. {_REMEDY}",
        )
    elif change < _FAINT_CHANGE:
        yield Finding(
            DOUBTFUL,
            "The interventions are close to pure shifts: they change the covariance so little that "
            "the network's own error could account for it. The graph may not be identifiable. "
            f"{_REMEDY}",
        )


def undecided_edges(case: Case) -> Iterator[Finding]:
    """Can the data decide the edges? A model can fit well while its faint ones are a toss-up."""
    if (closer := case.evidence.all_rows) is None or (wrong := closer.undecided) is None:
        return
    if case.shifts.decides:
        return
    pairs = np.triu(wrong + wrong.T)
    worst = np.argsort(-pairs, axis=None)[: min(_NAMED, (pairs > pairs.max() / 4).sum())]
    names = (f"{case.names[at // case.d]!r} and {case.names[at % case.d]!r}" for at in worst)
    rows = case.evidence.rows[1:][case.evidence.active].min()
    yield measured(
        "undecided_edges",
        float(wrong.sum()) / max(case.d, _FEWEST_LATENTS),
        (_UNDECIDED_DOUBT, np.inf),
        f"The data barely decide some edges, most of all between {'; '.join(names)}. Expect about "
        f"{wrong.sum():.0f} wrong entries in the graph, or more. Those edges are faint for the "
        f"{rows:,.0f} rows of the smallest intervention. Add rows, or interventions that move a "
        "latent's mean and narrow its spread; or try mechanisms='nonlinear'.",
        claim="graph",
    )


def loops(case: Case) -> Iterator[Finding]:
    """Does a latent act on one of its own causes?"""
    if (closer := case.evidence.all_rows) is None or closer.backward is None or case.edges is None:
        return
    backward = closer.backward * ancestors(case.edges).T
    last, first = np.unravel_index(backward.argmax(), backward.shape)
    loop = ""
    if backward.max() > FEEDBACK:
        import networkx as nx

        path = nx.shortest_path(nx.DiGraph(case.edges), int(first), int(last))
        loop = " -> ".join(repr(case.names[j]) for j in (*path, first))
    yield measured(
        "feedback",
        float(backward.max()),
        (FEEDBACK, np.inf),
        f"There seems to be a feedback loop, such as {loop}: its last latent also acts on its "
        "first. The graph is acyclic, so it leaves out one edge of the loop, and the latents in it "
        "may be mixed. A bad optimum can look the same, so compare restarts.",
        claim="graph",
    )


def uncut(case: Case) -> Iterator[Finding]:
    """Do the data show that each latent was cut off from its causes?"""
    if (closer := case.evidence.all_rows) is None or closer.uncut is None or case.edges is None:
        return
    if case.shifts.settles:
        return
    if case.d > 1 and not case.edges.any():
        yield Finding(
            DOUBTFUL,
            "No edge was found, but an empty graph fits soft interventions just as well. If they "
            "leave the latents tied to their causes, each latent here is only what its causes do "
            "not explain. If you know that they cut those ties, the latents are independent.",
        )
    elif kept := np.flatnonzero(closer.uncut > _UNCUT).tolist():
        yield Finding(
            DOUBTFUL,
            f"The interventions on {listed([case.names[j] for j in kept])} may be "
            "pure shifts: they change no variance. Such a latent may have causes that are not "
            f"shown, and is then only what those do not explain. {_REMEDY}",
        )


def shifts(case: Case) -> Iterator[Finding]:
    """What do the features' mean shifts add, and what do they leave open?"""
    found = case.shifts
    if found.decides and not isinstance(case.evidence, NoisyEvidence):
        yield Finding(
            OK,
            "The graph and its weights are read from the mean shifts, which show more of the edges "
            "than the covariances do. That is so where interventions leave latents tied to their "
            "causes.",
        )
    if found.decides and found.dense is not None and found.dense.any():
        dense = [case.names[j] for j in np.flatnonzero(found.dense).tolist()]
        yield Finding(
            DOUBTFUL,
            f"{listed(dense)} change most of the features, so the shifts say nothing of their "
            "edges. Some may be missing.",
            claim="graph",
        )
    if found.related is not None and found.related.any():
        pairs = [f"{case.names[i]!r} and {case.names[j]!r}" for i, j in np.argwhere(found.related)]
        more = f"; and {len(pairs) - _NAMED} more" * (len(pairs) > _NAMED)
        yield Finding(
            DOUBTFUL,
            f"Some latents change the same features, but the data give no direction: "
            f"{'; '.join(pairs[:_NAMED])}{more}. One may act on the other, or both on something "
            "that no intervention hits. They are listed as undirected, and are no edges.",
            claim="graph",
        )
    if found.common:
        yield Finding(
            OK,
            f"Many latents change {found.common:,} features in one pattern, as stress would. The "
            "graph was read from the shifts of the others.",
        )


def context(case: Case) -> Iterator[Finding]:
    """Does anything vary that no intervention hits?"""
    reason = (
        f"The model has {case.context} context latent{'s' * (case.context > 1)}, which no "
        "intervention hits and the graph leaves out. An edge may pass through context, and a "
        "latent that should have been hit may be missing."
    )
    said = case.context > 0 and case.identified != "span"
    yield Finding(OK, reason if said else None, {"context_latents": case.context})
