"""`kernelface model`, `tune` and `weights`: a gallery's recipe, and the networks that recipes use."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..networks import weights as networks
from ..settings import Settings
from .client import CroppedOption, GalleryOption, Json, JsonOption, UrlOption, connect
from .terminal import CommandError, print_json, print_table, progress, say, stderr, track

model = typer.Typer(help="Show a gallery's model, or change its recipe.", no_args_is_help=True)
weights = typer.Typer(help="Download or calibrate the networks that detect and recognise faces.", no_args_is_help=True)

_STALL_SECONDS = 30  # a command waits longer for a download than a server that is starting


@model.command()
def show(gallery: GalleryOption = None, url: UrlOption = None, as_json: JsonOption = False) -> None:
    """Show the recipe, how well it works, and any problems."""
    with connect(gallery, url) as client:
        info = client.call("GET", "/model")
    (print_json if as_json else _print_model)(info)


@model.command("set")
def set_(
    recipe: Annotated[str, typer.Argument(help="Such as hybrid, or kpca:degree=3,components=64.")],
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Refit from the stored images. The old model answers until the new one is ready."""
    from ..evaluation.methods import parse_methods

    wanted, *others = (method.recipe for method in parse_methods([recipe]))
    if others or not wanted:
        raise CommandError("Name one recipe. To compare several, use `kernelface evaluate`.")
    with connect(gallery, url, create=True) as client, stderr.status("Refitting"), progress("Extracting") as report:

        def show_refit(info: Json) -> None:
            if refit := info.get("refit"):
                report(refit["done"], refit["total"])

        with client.polling("/model", show_refit):
            info = client.call("PUT", "/model", json=wanted.model_dump(exclude_unset=True))
    (print_json if as_json else _print_model)(info)


def _print_model(info: Json) -> None:
    rows = {
        "recipe": info["recipe"],
        "enrolled": f"{info['image_count']} images of {info['identity_count']} people",
        "strangers allowed": f"{100 * info['false_accept_rate']:g}%",
    }
    if held_out := info["held_out"]:
        rows["answering"] = info["answering"]
        rows["threshold"] = f"{info['threshold']:.3f}, from {info['threshold_basis']}"
        for side in ("member", "stranger"):
            if (rate := held_out[f"{side}s_named"]) is not None:
                rows[f"held-out {side}s named"] = f"{rate:.1%} (people: {held_out[f'{side}_people']})"
    print_table(["gallery", info["gallery"]], list(rows.items()))
    for image in info["mislabelled"]:
        other = f'looks like "{image["looks_like"]["name"]}"' if image["looks_like"] else "is unlike their others"
        say(f'The image {image["image_id"]} is filed under "{image["identity"]["name"]}", but {other}.')
    for pair in info["look_alikes"]:
        say(f'"{pair["first"]["name"]}" and "{pair["second"]["name"]}" look alike.')
    if total := info["needs_photo_total"]:
        say(f"Another picture would help {total} of the people, whom --json lists.")
    for notice in info["notices"]:
        say(notice["detail"])


def tune(
    apply: Annotated[bool, typer.Option(help="Apply the winner, if it is better by more than noise.")] = True,
    gallery: GalleryOption = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose the recipe's parameters by cross-validation on the gallery."""
    with connect(gallery, url) as client, stderr.status("Cross-validating"):
        result = client.call("POST", "/model/tune", json={"apply": apply})
    if as_json:
        print_json(result)
        return
    rows = []
    for trial in result["trials"]:
        parameters = ["all" if value is None else f"{value:g}" for value in trial["parameters"].values()]
        gain = "current" if trial["current"] else f"{100 * trial['gain']:+.1f} ± {100 * trial['noise']:.1f}"
        rows.append([*parameters, f"{100 * trial['rank1']:.1f}", gain])
    print_table([*result["trials"][0]["parameters"], "rank-1 %", "gain ± noise"], rows)
    say(f"\nRecipe {result['recipe']}, on {result['held_out_images']} held-out images.")
    if result["applied"]:
        say("Applied the first row.")
    elif result["improved"]:
        say("The first row is better by more than noise, and was not applied.")
    else:
        say("Nothing beats the current parameters by more than noise, so they stay.")


@weights.command()
def pull(
    photo_check: Annotated[bool, typer.Option("--photo-check", help="Also the photo check's, from GitHub.")] = False,
) -> None:
    """Download YuNet and SFace from Hugging Face, and check their hashes."""
    settings = Settings()
    for files in (networks.required_weights(settings), networks.PHOTO_CHECK if photo_check else []):
        download(files, settings, ignore_offline=True)
        for file in files:
            say(f"Ready: {networks.locate(file, settings.weights_folders)}")
    say("New galleries use them. To switch an existing one, run `kernelface model set hybrid`.")


def download(
    files: Sequence[networks.Weights],
    settings: Settings,
    timeout: float = _STALL_SECONDS,
    *,
    ignore_offline: bool = False,
) -> None:
    with progress("Downloading") as report:
        networks.fetch_weights(files, settings, say, report, timeout=timeout, ignore_offline=ignore_offline)


@weights.command()
def calibrate(
    network: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An ONNX face embedding.")],
    faces: Annotated[
        Path,
        typer.Option(exists=True, file_okay=False, help="A folder for each person, with two pictures or more of each."),
    ],
    groups: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A folder for each group of people, such as children of 4 to 7, with one picture of each person.",
        ),
    ] = None,
    cropped: CroppedOption = False,
) -> None:
    """Calibrate a network of your own for KERNELFACE_EMBEDDING_MODEL, and write the result beside its file."""
    from threadpoolctl import threadpool_limits

    from ..evaluation import network_calibration
    from ..evaluation.dataset import read_dataset
    from ..recognition.pipeline import Extractor
    from ..recognition.priors import record_path

    target = record_path(network)
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise CommandError(f"{target} cannot be written. Copy the network to another folder.")
    settings = Settings(embedding_model=None)
    if network.resolve() in [(folder / networks.SFACE.filename).resolve() for folder in settings.weights_folders]:
        raise CommandError(f"{network} is where SFace is kept. Give your own network another name or folder.")
    if not (extractor := Extractor(settings)).has_networks:
        download(networks.required_weights(settings), settings)
    sface = extractor.embedder(extractor.preferred_network())
    with threadpool_limits(1):
        dataset = read_dataset(faces, cropped=cropped, track=track)
        result = network_calibration.calibrate(network, dataset, sface, groups, track)
    target.write_text(result.record.model_dump_json(indent=2) + "\n", "utf-8")
    say(f"{result.summary}\n")
    rows = []
    for name, measured in ((network.name, result.own), ("SFace", result.sface)):
        shares = measured.rank1(), measured.true_match_rate(0.01), measured.true_match_rate(0.001)
        rows.append([name, *(f"{share:.1%}" for share in shares)])
    print_table(["network", "rank-1", "pairs matched at 1% false matches", "at 0.1%"], rows)
    for warning in result.warnings:
        say(f"\n{warning}")
    say(
        f"\nWrote {target}. With KERNELFACE_EMBEDDING_MODEL={network.absolute()}, new galleries use the network, and "
        "`kernelface model set hybrid` switches an existing one."
    )
