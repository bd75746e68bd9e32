"""`kernelface tune`."""

from typing import Annotated

import typer

from .client import GalleryOption, JsonOption, UrlOption, connect
from .terminal import print_json, print_table, say, stderr


def tune(
    apply: Annotated[bool, typer.Option(help="Apply the winner, if it is better by more than noise.")] = True,
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose the recipe's parameters by cross-validation on the gallery."""
    with connect(gallery, url, adds=False) as client, stderr.status("Cross-validating"):
        result = client.call("POST", "/model/tune", json={"apply": apply})
    if as_json:
        print_json(result)
        return
    trials = result["trials"]
    rows: list[list[object]] = [
        [
            *("all" if value is None else f"{value:g}" for value in trial["parameters"].values()),
            f"{100 * trial['rank1']:.1f}",
            "current" if trial["current"] else f"{100 * trial['gain']:+.1f} ± {100 * trial['noise']:.1f}",
        ]
        for trial in trials
    ]
    print_table([*trials[0]["parameters"], "rank-1 %", "gain ± noise"], rows)
    say(f"\nRecipe {result['recipe']}, on {result['held_out_images']} held-out images.")
    if result["applied"]:
        say("Applied the first row.")
    elif result["improved"]:
        say("The first row is better by more than noise, and was not applied.")
    else:
        say("Nothing beats the current parameters by more than noise, so they stay.")
