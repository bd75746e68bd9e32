"""`kernelface weights`."""

import typer
from rich.progress import DownloadColumn, Progress, TaskID

from ..settings import Settings
from .terminal import say, stderr

weights = typer.Typer(help="The networks of the neural recipe.", no_args_is_help=True)


@weights.command()
def pull() -> None:
    """Download YuNet and SFace from Hugging Face, and check their hashes."""
    from ..imaging import weights as files

    folder = Settings().weights_folder
    tasks: dict[str, TaskID] = {}
    with Progress(*Progress.get_default_columns(), DownloadColumn(), console=stderr) as bar:

        def show(name: str, received: int, expected: int | None) -> None:
            if name not in tasks:
                tasks[name] = bar.add_task(name, total=expected)
            bar.update(tasks[name], completed=received)

        files.pull(folder, show)
    say(f'The weights are in {folder}. Switch a gallery with PUT /model {{"recipe": "neural"}}.')
