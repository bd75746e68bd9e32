"""The manual's links resolve, and its reference tables match the code."""

import re
from pathlib import Path

import pytest

from kernelface.server.galleries.settings import GalleryUpdate
from kernelface.settings import Settings
from scripts.update_docs import TABLES, with_current_tables

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def anchors(page):
    """Return the anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    links = [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]
    assert [link for link in links if not resolves(page, link)] == []


def test_the_pages_that_the_code_names_exist():
    files = [ROOT / "Dockerfile", ROOT / "compose.yaml", ROOT / ".ci" / "run"]
    for folder in ("app", "benchmarks", "deploy", "examples", "scripts"):
        files += [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".js", ".sh", ".conf", ".yaml")]
    named = {link for path in files for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", read(path))}
    assert named
    assert [link for link in named if not resolves(ROOT / "README.md", link)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in DOCS.glob("*.md") if f"](docs/{page.name})" not in read(ROOT / "README.md")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_match_the_code(page):
    assert read(page) == with_current_tables(read(page)), "Run: python -m scripts.update_docs"


def test_every_generated_table_appears_once():
    names = re.findall(r"<!-- generated: (\w+) -->", "".join(map(read, PAGES)))
    assert sorted(names) == sorted(TABLES)


def test_every_setting_has_a_description():
    fields = Settings.model_fields | GalleryUpdate.model_fields
    assert [name for name, field in fields.items() if not field.description] == []
