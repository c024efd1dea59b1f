import base64
import io
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy_screen import CONTROL, ScreenDesign, simulate_screen
from PIL import Image

from crl_jax import CausalRepresentation
from crl_jax.model.summary import Loadings, Summary
from crl_jax.report import features, heatmap
from crl_jax.report.distributions import distributions
from crl_jax.report.page import render_report

HOSTILE = ["<b>", "</script><img src=x>", "=1+1 $x$ {{ 7 }}", "long" * 40, "敲除基因"]
PHONE, DESK = 360, 1100

# Returns each piece of text that overlaps another, or that leaves its cell, box or frame.
MISPLACED = """() => {
  const boxes = [], wrong = [], range = document.createRange();
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, parent = node.parentElement;
    if (!node.data.trim() || !parent.checkVisibility()) continue;
    const room = parent.closest("td, th, .arcs a, li, body").getBoundingClientRect();
    range.selectNodeContents(node);
    for (const r of range.getClientRects()) {
      const spill = [room.left - r.left, r.right - room.right];
      if (Math.max(...spill, room.top - r.top, r.bottom - room.bottom) > 1) wrong.push(node.data);
      boxes.push({r, text: node.data, frame: parent.closest(".frame")});
    }
  }
  boxes.sort((a, b) => a.r.top - b.r.top);
  boxes.forEach((a, i) => {
    for (let k = i + 1; k < boxes.length && boxes[k].r.top < a.r.bottom - 2; k++) {
      const b = boxes[k], shared = Math.min(a.r.right, b.r.right) - Math.max(a.r.left, b.r.left);
      if (a.frame === b.frame && shared > 1) wrong.push(`${a.text} over ${b.text}`);
    }
  });
  return wrong.slice(0, 5);
}"""
# Returns the text of each cell, in the rows that are shown.
CELLS = "rows => rows.filter(r => !r.hidden).map(r => [...r.cells].map(c => c.textContent.trim()))"


def fit_screen(**sizes):
    """Return the arguments of `render_report`. Five guides and some genes get hostile names."""
    screen = simulate_screen(0, ScreenDesign(context=1, batches=2, **sizes))
    env = pd.Series(screen.guide).replace(dict(zip(screen.targets, HOSTILE, strict=False)))
    env = env.to_numpy(object)
    # A second label for the control, and a group that is too small.
    control = np.flatnonzero(env == CONTROL)
    env[control[:200]], env[control[200:207]] = "NT2", "<i>few"
    genes = [f"{HOSTILE[j % 5] * (j < 15)}g{j}" for j in range(screen.counts.shape[1])]
    x = pd.DataFrame(screen.counts.toarray(), columns=genes)
    lanes = pd.DataFrame({"lane": screen.batch})
    model = CausalRepresentation(control=[CONTROL, "NT2"], normalize="counts", random_state=0)
    model.set_params(mechanisms="linear", max_targets=1)
    z = model.fit_transform(x, env=env, covariates=lanes)
    return model, x, env, z, model.responded(x, env, covariates=lanes)


def enlarged(model, interventions, d, rows):
    """Return the arguments of `render_report` for made-up results, too large to fit in a test."""
    rng, fitted = np.random.default_rng(0), model._model
    labels = [CONTROL, *(f"guide_{e:04d}" for e in range(interventions))]
    targets = np.arange(interventions) % (d + 2)
    faint = targets == d
    targets[targets >= d] = -1
    codes = np.maximum(np.arange(rows) % (interventions + 20) - 19, 0)
    target = np.append(-1, targets)[codes]
    responded = (target >= 0) & (rng.random(rows) < 0.75)
    z = rng.standard_normal((rows, d))
    z[responded, target[responded]] += 3.5
    adjacency = np.triu(rng.random((d, d)) < 3 / d, 1) * rng.uniform(-1, 1, (d, d))
    names = [f"guide_{j:04d}+guide_{j + d:04d}+{j} more" for j in range(d)]
    acts, p = (targets >= 0) | faint, len(fitted.features)
    summary = Summary(
        rows=np.bincount(codes)[1:],
        effect=acts * rng.uniform(0.5, 12, interventions),
        q_value=np.where(acts, 10 ** -rng.uniform(2, 340, interventions), 0.5),
        responding=0.75 * (targets >= 0),
        loadings=Loadings.tested(rng.standard_normal((p, d)), np.full((p, d), 0.01), np.ones(p)),
        names=names,
    )
    structure = replace(
        fitted.structure, targets=targets, adjacency=adjacency, scores=abs(adjacency), hits=None
    )
    structure = replace(structure, thresholds=np.full(d, 0.2), order=list(range(d)))
    claims = fitted.diagnostics.claims | {"graph": "doubtful"}
    found = replace(fitted.diagnostics, claims=claims, reliability=dict.fromkeys(names, 0.9))
    made = replace(
        fitted,
        arguments=fitted.arguments | {"control": CONTROL},
        labels=labels,
        structure=structure,
        summary=summary,
        stability=rng.uniform(0.6, 1, (d, d)),
        diagnostics=found,
    )
    return CausalRepresentation()._adopt(made), None, np.array(labels)[codes], z, 1.0 * responded


def altered(model, **changes):
    return CausalRepresentation()._adopt(replace(model._model, **changes))


@pytest.fixture(scope="module")
def five():
    return fit_screen(d=2, guides=2, idle=1, cells=300, controls=1200, genes=150)


@pytest.fixture(scope="module")
def hundred():
    return fit_screen(d=4, guides=20, idle=20, cells=70, controls=1200, genes=150)


@pytest.fixture(scope="module")
def thousand(five):
    return enlarged(five[0], 1000, 40, 200_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Open a report. The test fails if the page logs anything, or asks for anything."""
    path, trouble = tmp_path / "report.html", []
    page = browser.new_page(offline=True, viewport={"width": DESK, "height": 800})
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    own = path.as_uri(), "data:"
    page.on("request", lambda r: r.url.startswith(own) or trouble.append(r.url))

    def go(*arguments):
        path.write_text(render_report(*arguments), "utf-8")
        page.goto(path.as_uri())
        return page

    yield go
    page.close()
    assert not trouble


def cells(page, selector):
    return page.eval_on_selector_all(selector, CELLS)


def value(text):
    return float(text.replace("−", "-").lstrip("<"))


def assert_well_set(page):
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for width in (DESK, PHONE):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(MISPLACED) == []


def assert_sorts_and_filters(page, model):
    effects, rows = model.effects_, "#effects tbody tr"
    q_values = page.query_selector("#effects .rising button")
    for key, sign, direction in (("Enter", 1, "ascending"), ("Space", -1, "descending")):
        q_values.press(key)
        order = [row[0] for row in cells(page, rows)]
        assert sorted(order) == sorted(effects.index)
        assert (sign * np.diff(effects.q_value[order]) >= 0).all()
        assert q_values.evaluate("e => e.parentElement.getAttribute('aria-sort')") == direction
    for _ in range(2):
        page.query_selector("#effects th:nth-child(4) button").press("Enter")
        missing = [row[3] == "–" for row in cells(page, rows)]
        assert missing == sorted(missing) and any(missing)
    # The first of these is part of a latent's name too.
    for wanted in (model.latent_names_[0].split("+")[0], "GUIDE_001", "nothing", ""):
        page.fill("#effects input", wanted)
        expected = {label for label in effects.index if wanted.lower() in label.lower()}
        assert {row[0] for row in cells(page, rows)} == expected
        assert page.inner_text("#effects output") == f"{len(expected):,} of {len(effects):,} shown"
    page.fill("#effects input", "L1")
    assert len(cells(page, rows)) == model.target_matrix_[:, 0].sum()


def test_five_hostile_labels_stay_text_beside_the_right_numbers(five, show):
    model, _, env, z, responded = five
    page = show(*five)
    assert page.inner_text("#claim-effects dd") == "4 of 5 interventions act at q < 0.05."
    assert page.inner_text("#claim-latents dd").startswith("2 latents were found")
    assert page.locator(".grade").all_inner_texts() == list(model.diagnostics_.claims.values())
    assert page.locator("#reasons li").all_inner_texts() == model.diagnostics_.reasons
    assert page.inner_text("#model") == model.diagnostics_.model
    assert page.inner_text("#set-aside li") == "<i>few (7 cells)"
    assert page.locator("#controls li").all_text_contents() == [CONTROL, "NT2"]
    assert page.locator("b, script, img:not([src^='data:'])").count() == 0
    assert page.locator("#latents h3").all_inner_texts() == model.latent_names_

    control = z[np.isin(env, [CONTROL, "NT2"])]
    shown = {label: list(map(value, row)) for label, *row in cells(page, "#heatmap tbody tr")}
    assert sorted(shown) == sorted(HOSTILE)
    for label, shift in shown.items():
        np.testing.assert_allclose(shift, z[env == label].mean(0) - control.mean(0), atol=0.08)
    marked = page.eval_on_selector_all(
        "td.target", "all => all.map(c => [c.parentElement.cells[0].textContent, c.cellIndex - 1])"
    )
    assert dict(marked) == {label: j for label, j in model.targets_.items() if j is not None}

    loadings = model.loadings_.iloc[:, 0][model._model.summary.loadings.clear[:, 0]]
    up, down = loadings[loadings > 0].nlargest(8), loadings[loadings < 0].nsmallest(8)
    for way, top in (("up", up), ("down", down)):
        genes, values = zip(*cells(page, f"#latent-1 .{way} tr"), strict=True)
        assert list(genes) == list(top.index)
        np.testing.assert_allclose(list(map(value, values)), top, atol=0.006)
    own = responded[np.isin(env, model.effects_.index[model.target_matrix_[:, 0]])]
    assert [text.strip() for text in page.locator("#latent-1 .legend span").all_inner_texts()] == [
        "Control (1,193)",
        f"Responders ({own.sum():.0f})",
        f"Escapers ({(1 - own).sum():.0f})",
    ]
    assert_sorts_and_filters(page, model)
    assert_well_set(page)


def test_a_hundred_interventions_are_all_named_and_grouped_by_target(hundred, show):
    page, model = show(*hundred), hundred[0]
    targets = [model.targets_[row[0]] for row in cells(page, "#heatmap tbody tr")]
    assert len(targets) == 100 and page.locator("#heatmap details").count() == 0
    assert targets == sorted(targets, key=lambda j: np.inf if j is None else j)
    assert_well_set(page)
    assert_sorts_and_filters(page, model)


def test_a_thousand_interventions_fit_a_small_page(thousand, show, tmp_path):
    page, model = show(*thousand), thousand[0]
    assert (tmp_path / "report.html").stat().st_size < 3e6
    assert "23 more act, but too faintly" in page.inner_text("#claim-targets dd")
    assert page.locator("#heatmap").bounding_box()["height"] < 5000
    assert page.locator("#heatmap details tbody tr").count() == 1000
    strip = page.locator(".strip image").nth(3).get_attribute("href").split(",")[1]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(strip))))
    assert pixels.shape == (24, 40, 3)
    assert {f"#{bytes(pixel).hex()}" for pixel in pixels[:, 3]} == {heatmap.COLOURS[-2]}
    page.locator("#heatmap summary").first.press("Enter")
    assert page.locator("#heatmap details tbody tr").first.is_visible()
    assert_well_set(page)
    assert_sorts_and_filters(page, model)


def test_a_graph_of_a_hundred_latents_has_whole_names_and_arrows_between_them(five, show):
    arguments = enlarged(five[0], 10, 100, 3000)
    page, model = show(*arguments), arguments[0]
    nodes = page.eval_on_selector_all(
        ".arcs a",
        """all => all.map(a => {
          const r = a.getBoundingClientRect(), top = a.closest(".arcs").getBoundingClientRect().top;
          return [a.querySelector("bdi").textContent, r.top - top, r.bottom - top];
        })""",
    )
    assert sorted(node[0] for node in nodes) == sorted(model.latent_names_)

    def node_at(y):
        return next(name for name, top, bottom in nodes if top < float(y) < bottom)

    drawn = base64.b64decode(page.get_attribute(".arcs img", "src").split(",")[1]).decode()
    arcs = re.findall(r'"M\d+ ([\d.]+)H[^"]* ([\d.]+)" fill="none"([^>]*)', drawn)
    assert all(float(start) < float(end) for start, end, _ in arcs)
    assert {(node_at(a), node_at(b), "dash" in style) for a, b, style in arcs} == {
        (a, b, stability < 0.8) for a, b, stability in model.graph_.edges(data="stability")
    }
    (lowered, *_), _ = np.nonzero(model.adjacency_.T < 0)
    causes = ", ".join(f"L{i + 1}" for i in np.flatnonzero(model.adjacency_[:, lowered] < 0))
    assert f"lowered by {causes}" in page.inner_text(
        f".arcs li:has([href='#latent-{lowered + 1}'])"
    )
    assert "doubtful" in page.inner_text("#graph .caution")
    assert page.locator("#graph .legend > span").count() == 3
    assert_well_set(page)


def test_a_network_fit_has_its_curves_and_its_edges(model, table, show):
    page = show(model, *table, model.transform(table[0]))
    assert page.inner_text("#claim-graph dd") == "3 edges say which latent causes which."
    assert len(cells(page, "#graph tbody tr")) == 3 and page.locator("#training img").count() == 1
    assert "Escapers" not in page.inner_text("#latent-1")
    assert_well_set(page)


def test_a_change_of_units_does_not_change_the_top_features(model):
    fitted, factor = model._model, np.geomspace(1e-4, 1e4, 12)
    values, clear, spread = fitted.summary.loadings
    loadings = Loadings(values * factor[:, None], clear, spread * factor)
    rescaled = replace(fitted, summary=fitted.summary._replace(loadings=loadings))
    before, after = (
        [[one.name for one in top["Up"] + top["Down"]] for top in features.top_features(which)]
        for which in (fitted, rescaled)
    )
    assert before == after and all(before)


def test_without_effects_nothing_is_drawn_that_invites_a_reading(show):
    page = show(*fit_screen(d=2, guides=0, idle=5, cells=100, controls=800, genes=150))
    assert page.inner_text("#claim-effects dd") == "0 of 5 interventions act at q < 0.05."
    assert page.inner_text("#claim-latents dd").startswith("No latent")
    assert page.locator("#heatmap, #graph, #latents").count() == 0
    assert {row[-1] for row in cells(page, "#effects tbody tr")} == {"no effect found"}
    assert_well_set(page)


def test_a_graph_that_is_not_claimed_is_left_out_or_flagged(five):
    model, *data = five
    found = replace(model.diagnostics_, claims=model.diagnostics_.claims | {"graph": "failed"})

    def render(weight):
        structure = replace(model._model.structure, adjacency=np.array([[0, weight], [0, 0]]))
        return render_report(altered(model, diagnostics=found, structure=structure), *data)

    assert 'id="graph"' not in render(0.0) and "each is a programme" in render(0.0)
    assert "its edges may all be wrong" in render(0.5)


def test_a_model_stored_without_effects_and_unprintable_text_still_give_a_page(five):
    model, *data = five
    found = replace(model.diagnostics_, reasons=["a\x00b\ud800c\u202e"])
    page = render_report(altered(model, summary=None, diagnostics=found), *data)
    assert "4 of 5 interventions act." in page and "a\ufffdb\ufffdc\ufffd" in page


def test_other_rows_than_those_of_the_fit_are_refused(five):
    model, x, env, z, responded = five
    with pytest.raises(ValueError, match="z must have the shape"):
        render_report(model, x, env, z[:, :1], responded)
    with pytest.raises(ValueError, match="other interventions"):
        render_report(model, x, np.where(env == "<b>", "new", env), z, responded)


def test_curves_weigh_each_row_by_its_probability():
    rng = np.random.default_rng(0)
    control, treated = rng.normal(size=4000), rng.normal(np.repeat([0, 5], 2000))
    drawn = distributions(control, treated, np.repeat([0.1, 1.0], 2000))
    assert drawn.rows == {"Control": 4000, "Responders": 2200, "Escapers": 1800}
    image = base64.b64decode(drawn.image.split(",")[1]).decode()
    ticks = {value(text): float(x) for x, text in re.findall(r'x="([\d.]+)"[^>]*>(−?\d)<', image)}
    curves = [
        np.array([point.split(",") for point in points.split()], float)
        for points in re.findall(r'points="([^"]*)"', image)
    ]
    peaks = [(c[c[:, 1].argmin(), 0] - ticks[0]) / (ticks[2] - ticks[0]) * 2 for c in curves]
    np.testing.assert_allclose(peaks, [0, 5, 0], atol=0.4)
