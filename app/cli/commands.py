"""The list of commands, and their error handling. A command imports heavy libraries only when it runs."""

import sys
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated

import typer
from pydantic import ValidationError

from ..errors import KernelfaceError
from ..process import configure_native_libraries
from .backups import backup, export, import_, restore, upgrade
from .evaluate import evaluate, reproduce
from .members import invite, people, sync
from .model import model, tune, weights
from .pictures import enrol, identify
from .serve import demo, keys, serve
from .terminal import note, print_json, say
from .watch import watch

cli = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, such as names and keys
)


@cli.callback(invoke_without_command=True)
def _options(show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Self-hosted face recognition with kernel methods."""
    if show_version:
        say(f"kernelface {version('kernelface')}")
        raise typer.Exit


def openapi() -> None:
    """Print the OpenAPI document."""
    from ..main import create_app

    print_json(create_app().openapi())


_GENERAL_COMMANDS = serve, demo, enrol, sync, invite, identify, watch, tune, evaluate, reproduce
_STORE_COMMANDS = backup, restore, upgrade, export
for command in _GENERAL_COMMANDS + _STORE_COMMANDS:
    cli.command()(command)
cli.command("import")(import_)
cli.command()(openapi)
cli.add_typer(model, name="model")
cli.add_typer(people, name="people")
cli.add_typer(keys, name="keys")
cli.add_typer(weights, name="weights")


def main() -> None:
    configure_native_libraries()
    # On Windows, redirected output would otherwise get a code page that lacks the letters of many names.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        cli()
    except KernelfaceError as error:
        _fail(error.detail)
    except ValidationError as error:
        if error.title != "Settings":
            raise
        _fail("; ".join(_describe_setting_error(problem["loc"], problem["msg"]) for problem in error.errors()))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _describe_setting_error(location: tuple[int | str, ...], message: str) -> str:
    message = message.removeprefix("Value error, ")
    return f"KERNELFACE_{str(location[0]).upper()}: {message}" if location else message


def _fail(message: str) -> None:
    note(f"Error: {message}")
    sys.exit(1)
