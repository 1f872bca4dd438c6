"""The manual's examples run, its links resolve, and its reference is complete."""

import importlib
import re

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code in examples(page):
        exec(compile(code, page.name, "exec"), namespace)
    assert "tg" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text("utf-8").lower()


@pytest.mark.parametrize("package", ["", ".operators", ".training", ".analysis", ".estimators"])
def test_the_reference_lists_every_public_name(package):
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs/reference.md").read_text("utf-8")))
    assert set(importlib.import_module(f"torchgamp{package}").__all__) <= listed
