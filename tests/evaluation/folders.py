"""Data sets written to disk."""

from PIL import Image


def write(folder, images):
    """`images` maps relative paths to pixels, or to a file's bytes."""
    for name, content in images.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            Image.fromarray(content).save(path)
    return folder


def faces(orl, people, images, under=""):
    """People and images count from 1, as ORL's own names do."""
    return {f"{under}s{person}/{image}.pgm": orl[f"s{person}"][image - 1] for person in people for image in images}
