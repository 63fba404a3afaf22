"""Every `python` block of the manual runs, a page at a time, and every link leads somewhere."""

import re

import pytest
from samples import TESTS, run_python

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page, fence="python"):
    return "\n".join(re.findall(rf"^```{fence}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


# The tuning guide needs a file and a cluster, which tests/search gives it.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if code_of(p) and p.name != "tuning.md"], ids=lambda p: p.name
)
def test_examples_run(page):
    assert run_python("-c", code_of(page) + "\nprint('done')", MPLBACKEND="Agg").endswith("done\n")


def test_the_pytorch_example_runs():
    pytest.importorskip("torch")
    code = code_of(ROOT / "docs" / "momentum.md", "py")
    assert run_python("-c", code + "\nprint(len(optimizer.state))") == "2\n"


@pytest.mark.slow
def test_the_cluster_example_runs():
    pytest.importorskip("distributed")
    status, accuracy = run_python("-c", code_of(ROOT / "docs" / "cluster.md", "py")).split()
    assert status == "converged"
    assert float(accuracy) > 0.95


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    missing = [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme]
    assert missing == ["api.md", "index.md"]  # which only Sphinx can show
