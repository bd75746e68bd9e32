"""`kernelface model`."""

from typing import Annotated, Any

import typer

from ..errors import Code, KernelfaceError
from .client import GalleryOption, JsonOption, UrlOption, connect
from .terminal import print_json, print_table, progress_bar, say

model = typer.Typer(help="Show a gallery's model, or change its recipe.", no_args_is_help=True)


@model.command()
def show(gallery: GalleryOption = None, url: UrlOption = None, as_json: JsonOption = False) -> None:
    """The recipe, how well it works, and what needs a look."""
    with connect(gallery, url, adds=False) as client:
        info = client.call("GET", "/model")
    (print_json if as_json else _summarise)(info)


@model.command("set")
def set_(
    recipe: Annotated[str, typer.Argument(help="Such as hybrid, or kpca:degree=3,components=64.")],
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Refit from the stored images. The old model answers until the new one is ready."""
    from ..evaluation.recipe_list import parse_recipes

    wanted, *others = parse_recipes([recipe]).recipes.values()
    if others:
        raise KernelfaceError(Code.INVALID_REQUEST, "Name one recipe. To compare several, use `kernelface evaluate`.")
    with connect(gallery, url) as client, progress_bar() as bar:
        task = bar.add_task("Describing", total=None)

        def show_progress(info: dict[str, Any]) -> None:
            if refit := info.get("refit"):
                step = "Describing" if refit["done"] < refit["total"] else "Fitting"
                bar.update(task, completed=refit["done"], total=refit["total"] or None, description=step)

        with client.watching("/model", show_progress):
            info = client.call("PUT", "/model", json=wanted.model_dump(exclude_unset=True))
        bar.update(task, completed=info["image_count"], total=info["image_count"], description="Fitted")
    (print_json if as_json else _summarise)(info)


def _summarise(info: dict[str, Any]) -> None:
    rows: list[list[object]] = [
        ["recipe", info["recipe"]],
        ["enrolled", f"{info['image_count']} images of {info['identity_count']} people"],
        ["strangers allowed", f"{100 * info['false_accept_rate']:g}%"],
    ]
    if held_out := info["held_out"]:
        rows += [
            ["answering", info["answering"]],
            ["threshold", f"{info['threshold']:.3f}, from {info['threshold_basis']}"],
        ]
        rows += [
            [f"held-out {side} named", _share(held_out, side)]
            for side in ("members", "strangers")
            if held_out[f"{side}_named"] is not None
        ]
    print_table(["gallery", info["gallery"]], rows)
    for image in info["mislabelled"]:
        other = f'looks like "{image["looks_like"]["name"]}"' if image["looks_like"] else "is unlike their others"
        say(f'The image {image["image_id"]} is filed under "{image["identity"]["name"]}", but {other}.')
    for pair in info["look_alikes"]:
        say(f'"{pair["first"]["name"]}" and "{pair["second"]["name"]}" look alike.')
    if total := info["needs_photo_total"]:
        say(f"Another picture would help {total} of the people, whom --json lists.")
    for notice in info["notices"]:
        say(notice["detail"])


def _share(held_out: dict[str, Any], side: str) -> str:
    return f"{held_out[f'{side}_named']:.1%} (people: {held_out[side.removesuffix('s') + '_people']})"
