"""The list of commands, and their error handling. A command imports heavy libraries only when it runs."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer
from pydantic import ValidationError

from ..errors import KernelfaceError
from ..process import configure_native_libraries
from .backups import backup, export, import_, restore, upgrade
from .evaluate import evaluate, reproduce
from .invite import invite
from .manage import keys, model, people, tune
from .pictures import enrol, identify
from .serve import demo, serve
from .sync import sync
from .terminal import note, print_json, say, write_utf8
from .watch import watch
from .weights import weights

cli = typer.Typer(
    help="Self-hosted face recognition with kernel methods.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, such as names and keys
)


def openapi() -> None:
    """Print the OpenAPI document."""
    from ..main import create_app

    print_json(create_app().openapi())


for command in (
    serve,
    demo,
    enrol,
    sync,
    invite,
    identify,
    watch,
    tune,
    evaluate,
    reproduce,
    backup,
    restore,
    upgrade,
    export,
):
    cli.command()(command)
cli.command("import")(import_)
cli.command()(openapi)
cli.add_typer(model, name="model")
cli.add_typer(people, name="people")
cli.add_typer(keys, name="keys")
cli.add_typer(weights, name="weights")


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"kernelface {version('kernelface')}")
        raise typer.Exit


@cli.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    configure_native_libraries()
    write_utf8()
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
