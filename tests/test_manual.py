"""The manual: its code runs, its links lead somewhere, and its generated pages are current."""

import re
import runpy

import pytest

import gpuops as go
from test_programs import ROOT, run

PAGES = {
    path: path.read_text("utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
GENERATOR = runpy.run_path(str(ROOT / "docs/generate.py"))


def headings(page):
    titles = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in PAGES[page]], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)
    assert blocks
    run("-c", "\n".join(blocks), folder=tmp_path)


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in headings(target), (page.name, path, anchor)


def test_nobody_is_told_to_install_the_unrelated_program():
    command = re.compile(r"""pip install ["']?gpuops(?![\w-])""")
    assert [page.name for page, text in PAGES.items() if command.search(text)] == []


@pytest.mark.parametrize("name", GENERATOR["PAGES"])
def test_generated_page_is_current(name):
    is_current = PAGES[ROOT / "docs" / name] == GENERATOR["render"](name)
    assert is_current, "run `python docs/generate.py`"


def test_the_reference_describes_every_public_name():
    reference = PAGES[ROOT / "docs/api.md"]
    assert [name for name in go.__all__ if f"\n### {name}\n" not in reference] == []
    assert [name for name in go.__all__ if not getattr(go, name).__doc__] == []


def test_the_table_knows_which_types_this_back_end_lacks(setup):
    lacking = [name for name, dtype in GENERATOR["TYPES"].items() if not setup.supports(dtype)]
    assert lacking == GENERATOR["LACKING"][setup.device.partition(":")[0]]
