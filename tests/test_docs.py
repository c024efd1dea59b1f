import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SCREEN = Path("papalexi", "papalexi_2021.h5ad")
PUBLIC = ["", ".simulate", ".nn", ".methods", ".train", ".discover", ".parallel", ".metrics"]
PUBLIC += [".recipes", ".bench", ".infer", ".plot"]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    if f'read_h5ad("{SCREEN.name}")' in examples(page):
        (tmp_path / SCREEN.name).symlink_to(request.getfixturevalue("real_data") / SCREEN)
    monkeypatch.chdir(tmp_path)
    exec(compile(examples(page), page.name, "exec"), {"__name__": "example"})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_those_listed(name):
    module, page = import_module(f"crl_jax{name}"), (ROOT / "docs/api.md").read_text()
    (row,) = re.findall(rf"^\| `crl_jax{name}` \|(.*)", page, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", row)) == sorted(module.__all__)
    assert all(hasattr(module, item) for item in module.__all__)
