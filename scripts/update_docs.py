"""Rewrite the manual's reference tables from the code: python -m scripts.update_docs.

A page marks a table with `<!-- generated: NAME -->` and `<!-- end -->`, where NAME is a key of `TABLES`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from kernelface.cli.commands import cli
from kernelface.errors import Code
from kernelface.imaging import formats
from kernelface.main import create_app
from kernelface.server.galleries.settings import GalleryUpdate
from kernelface.server.http.routing import MIB, GuardedRoute, guarded_routes
from kernelface.settings import Settings

DOCS = Path(__file__).parents[1] / "docs"
_MARKED_TABLE = re.compile(r"<!-- generated: (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def _table(headings: list[str], rows: Iterable[Iterable[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [headings, ["---"] * len(headings), *rows])


def _code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _first_sentence(text: str) -> str:
    return re.split(r"\.(?: |$)", " ".join(text.split()))[0]


def _documented_routes() -> list[GuardedRoute]:
    return [route for route in guarded_routes(create_app(Settings.model_construct())) if route.include_in_schema]


def _route_name(route: GuardedRoute) -> str:
    path = re.sub(r"\{\w+_id\}", "{id}", route.path_format)
    return f"{', '.join(sorted(route.methods or ()))} {path}"


def _routes() -> str:
    rows = [(_code([_route_name(route)]), _first_sentence(route.description)) for route in _documented_routes()]
    return _table(["route", "purpose"], rows)


def _body_limits() -> str:
    routes_by_limit = defaultdict(list)
    for route in _documented_routes():
        routes_by_limit[route.max_body].append(_route_name(route))
    rows = [
        (f"{limit >> 20:,}", "Any other" if limit == MIB else _code(names))
        for limit, names in sorted(routes_by_limit.items(), reverse=True)
    ]
    return _table(["MiB", "routes"], rows)


def _image_limits() -> str:
    names_by_limit = defaultdict(list)
    for limit in vars(formats).values():
        if isinstance(limit, formats.Limit):
            names_by_limit[limit.megapixels, limit.mebibytes].append(limit.name)
    rows = [(", ".join(names), *limit) for limit, names in sorted(names_by_limit.items(), reverse=True)]
    return _table(["format", "megapixels", "MiB"], rows)


def _errors() -> str:
    statuses = sorted({code.status for code in Code})
    rows = [(status, _code(sorted(code for code in Code if code.status == status))) for status in statuses]
    return _table(["status", "codes"], rows)


def _command_rows(group: Any, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _command_rows(command, f"{prefix}{name} ")
            continue
        arguments = [each.metavar or each.name.upper() for each in command.params if each.param_type_name == "argument"]
        # Of a pair such as --apply and --no-apply, the second is the one that changes the default.
        options = [
            max(each.secondary_opts or each.opts, key=len)
            for each in command.params
            if each.param_type_name == "option"
        ]
        yield _code([" ".join([prefix + name, *arguments])]), _first_sentence(command.help), _code(options)


def _commands() -> str:
    return _table(["command", "purpose", "options"], _command_rows(get_command(cli)))


def _settings() -> str:
    rows = [
        (_code([f"KERNELFACE_{name.upper()}"]), _code([field.default]) if field.default else "", field.description)
        for name, field in Settings.model_fields.items()
    ]
    return _table(["variable", "default", "meaning"], rows)


def _gallery_settings() -> str:
    rows = [(_code([name]), field.description) for name, field in GalleryUpdate.model_fields.items()]
    return _table(["setting", "meaning"], rows)


TABLES: dict[str, Callable[[], str]] = {
    "routes": _routes,
    "errors": _errors,
    "commands": _commands,
    "settings": _settings,
    "gallery_settings": _gallery_settings,
    "body_limits": _body_limits,
    "image_limits": _image_limits,
}


def with_current_tables(page: str) -> str:
    """Return the page's text with each marked table generated again."""
    return _MARKED_TABLE.sub(lambda match: f"<!-- generated: {match[1]} -->\n{TABLES[match[1]]()}<!-- end -->", page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
