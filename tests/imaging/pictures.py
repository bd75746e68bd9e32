"""Test pictures, made from arrays."""

import io

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from kernelface.imaging.face import find_faces


def encoded(image, kind="PNG", **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(stream, kind, **options)
    return stream.getvalue()


def scene(*placed, size=(640, 480), degrees=0):
    """A grey wall with crops on it, each given as (crop, x, y, zoom)."""
    wall = Image.new("L", size, 90)
    for crop, x, y, zoom in placed:
        face = Image.fromarray(crop).resize((round(92 * zoom), round(112 * zoom)), Image.Resampling.BICUBIC)
        wall.paste(face.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=90), (x, y))
    return np.asarray(wall)


def scenery(name, size):
    """One of scikit-learn's two sample photos, which show nobody."""
    return np.asarray(Image.fromarray(load_sample_image(name)).resize(size))


def streaked(pixels, length, degrees):
    """As if the camera moved in a straight line, by so many pixels."""
    import cv2

    along, kernel = np.linspace(-length / 2, length / 2, 200), np.zeros((2 * round(length) + 1,) * 2)
    rows, columns = (np.round(round(length) + along * f(np.radians(degrees))).astype(int) for f in (np.sin, np.cos))
    np.add.at(kernel, (rows, columns), 1 / len(along))
    return cv2.filter2D(pixels, -1, kernel)


def faces_in(pixels, detector):
    return find_faces(pixels, detector, cropped=False)


def likeness(first, second):
    """The correlation of two crops, from the brows to the mouth."""
    return np.corrcoef(first[40:95, 20:72].ravel(), second[40:95, 20:72].ravel())[0, 1]
