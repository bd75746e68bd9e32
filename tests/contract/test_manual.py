"""The manual's links resolve, and it leaves out no setting, command, route or error code."""

import json
import re
from pathlib import Path

import pytest
from typer.main import get_command

from kernelface.cli.commands import cli
from kernelface.errors import Code
from kernelface.server.galleries.schemas import GalleryUpdate
from kernelface.settings import Settings

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def commands(group, words=()):
    """Each command's name, and its long options."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            flags = [[*parameter.opts, *parameter.secondary_opts] for parameter in command.params]
            # Of a pair such as --apply and --no-apply, the second is the one that changes something.
            long = [[flag for flag in own if flag.startswith("--")] for own in flags]
            yield " ".join((*words, name)), [own[-1] for own in long if own]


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


def test_every_setting_is_documented():
    names = [*(f"KERNELFACE_{name.upper()}" for name in Settings.model_fields), *GalleryUpdate.model_fields]
    assert [name for name in names if f"| `{name}` |" not in read(DOCS / "settings.md")] == []


def test_every_command_and_option_is_documented():
    options, manual = dict(commands(get_command(cli))), "".join(map(read, DOCS.glob("*.md")))
    assert [name for name in options if not re.search(f"`{name}[ `]", read(DOCS / "commands.md"))] == []
    assert [flag for flags in options.values() for flag in flags if not re.search(rf"{flag}(?![\w-])", manual)] == []


def test_every_route_is_documented():
    paths = [re.sub(r"\{\w+_id\}", "{id}", path) for path in json.loads(read(ROOT / "openapi.json"))["paths"]]
    assert [path for path in paths if not re.search(f"[ `]{re.escape(path)}`", read(DOCS / "api.md"))] == []


def test_every_error_code_is_documented_with_its_status():
    rows = [line.split(" | ") for line in read(DOCS / "errors.md").splitlines() if line.startswith("| `")]
    statuses = {code: row[1] for row in rows for code in re.findall(r"`(\w+)`", row[0])}
    assert statuses.keys() == set(Code)
    assert [code for code, status in statuses.items() if status.isdigit() and int(status) != Code(code).status] == []
