"""The descriptor of `kfda`: lighting-normalised Gabor magnitudes and gradient orientations, pooled on a grid.

Every filter is separable, so each step is a small matrix product. Gabor magnitudes vary slowly and are
pooled anyway, so they are computed at every fourth pixel only.

The constants were chosen on enrolment images only. Stored galleries hold these vectors, so raise
`VERSION` with anything that changes them.
"""

import numpy as np

from ..arrays import Floats, Ints, Pixels

VERSION = 1

_HEIGHT, _WIDTH = 56, 46  # the crop, halved
_GRID = (14, 6)  # wide cells: a turning head moves features sideways
_CELLS = _GRID[0] * _GRID[1]
_POOLING_SIGMA = 0.42  # in cells. Such a Gaussian is one cell wide at half its height, so neighbours overlap smoothly
_GAMMA = 0.2  # Tan and Triggs's exponent, which lifts shadows much as a logarithm does
# Gaussian sigmas, in pixels of the halved crop. The detail lies between the first two blurs, which are about Tan and
# Triggs's 1 and 2 at full size. The third averages the contrast over a region about as large as an eye.
_FINE_SIGMA, _COARSE_SIGMA, _CONTRAST_SIGMA = 0.4, 1.1, 4.0
_CONTRAST_FLOOR = 0.2  # of the image's mean contrast, so that the noise in a flat region is not amplified
_SAMPLES = (14, 12)  # where Gabor responses are computed: about every fourth pixel
_WAVELENGTHS = (3.5, 5.5, 8.5)  # in pixels of the halved crop
_ENVELOPE_SIGMA = 0.7  # in wavelengths: a bandwidth of 0.8 octaves, so that the three scales overlap
_ORIENTATIONS = 8
_GABOR_SHARE = 0.75  # of the vector's squared length; the gradients have the rest
# A turn of the head mostly changes the left-right asymmetric part of the vector. Shrinking that part
# does what enrolling mirror images would, without doubling the gallery or losing real asymmetry.
_ASYMMETRY_WEIGHT = 0.35
_EDGE_FADE = 0.4  # a cell weighs exp(-0.4 r^2), with r = 1 at an edge, because outer cells hold hair and background
_TINY = np.float32(1e-6)  # keeps a blank image from dividing by zero
_CHUNK = 8  # images at once, which keeps the intermediate arrays in cache

DIMENSION = (len(_WAVELENGTHS) + 1) * _ORIENTATIONS * _CELLS


def extract_texture(crops: Pixels, *, symmetric: bool = True) -> Floats:
    """Map (n, 112, 92) grey crops to (n, DIMENSION) unit rows. Ears are not `symmetric`."""
    vectors = np.empty((len(crops), DIMENSION), np.float32)
    for start in range(0, len(crops), _CHUNK):
        detail, shading = _split_lighting(crops[start : start + _CHUNK])
        cells = _normalise_cells(np.concatenate([_gabor_cells(detail), _gradient_cells(shading)], axis=1))
        if symmetric:
            cells += _MIRROR_GAIN * cells.take(_MIRRORED, axis=1)
        np.divide(cells, np.sqrt(np.vecdot(cells, cells))[:, None] + _TINY, out=vectors[start : start + _CHUNK])
    return vectors


def _split_lighting(crops: Pixels) -> tuple[Floats, Floats]:
    """Gamma, difference of Gaussians and contrast equalisation, after Tan and Triggs (2010).

    The contrast is equalised locally, so that the shadowed half of a face counts as much as the lit one.
    Returns that detail, and the smooth shading that was taken out, whose slopes follow the shape of the head.
    """
    row_pairs = np.add(crops[:, 0::2], crops[:, 1::2], dtype=np.uint16)
    images = _GAMMA_TABLE.take(row_pairs[:, :, 0::2] + row_pairs[:, :, 1::2])
    detail = _FINE[0] @ images @ _FINE[1]
    shading = _COARSE[0] @ images @ _COARSE[1]
    detail -= shading
    contrast = _LOCAL[0] @ np.abs(detail) @ _LOCAL[1]
    contrast += contrast.sum(axis=(1, 2), keepdims=True) * np.float32(_CONTRAST_FLOOR / (_HEIGHT * _WIDTH)) + 1e-4
    detail /= contrast
    return detail, shading


def _gabor_cells(images: Floats) -> Floats:
    """Return (n, scales x orientations, cells) pooled magnitudes."""
    count = len(images)
    across = (images @ _GABOR_ACROSS).view(np.complex64).reshape(count, _HEIGHT, -1, _SAMPLES[1])
    magnitudes = np.abs(_GABOR_DOWN @ across.transpose(0, 2, 1, 3))
    return magnitudes.reshape(count, -1, _SAMPLES[0] * _SAMPLES[1]).take(_GABOR_ORDER, axis=1) @ _SAMPLE_POOL


def _gradient_cells(images: Floats) -> Floats:
    """Return (n, directions, cells) histograms. A gradient g votes |g| cos^4 for the directions ahead of it."""
    count = len(images)
    gradients = np.empty((count, 2, _HEIGHT, _WIDTH), np.float32)
    np.matmul(images, _SLOPE[1], out=gradients[:, 0])
    np.matmul(_SLOPE[0], images, out=gradients[:, 1])
    flat = gradients.reshape(count, 2, -1)
    squares = flat * flat
    length = np.sqrt(squares[:, 0] + squares[:, 1] + _TINY**2)
    flat /= np.sqrt(np.sqrt(length * length * length))[:, None]
    votes = _DIRECTIONS @ flat
    votes += np.abs(votes)
    votes *= votes
    votes *= votes
    columns = votes.reshape(count, -1, _WIDTH) @ _PIXEL_POOL[1]
    return (_PIXEL_POOL[0] @ columns.reshape(count, -1, _HEIGHT, _GRID[1])).reshape(count, -1, _CELLS)


def _normalise_cells(cells: Floats) -> Floats:
    """Square-root each cell's two histograms, remove their means, and give each kind its share of the length."""
    cells += _TINY
    cells /= _SAME_KIND @ cells
    cells = _CENTRING @ np.sqrt(cells, out=cells)
    cells *= _CELL_WEIGHTS
    cells *= np.sqrt(_SHARES / (_SAME_KIND @ np.vecdot(cells, cells)[:, :, None] + _TINY))
    return cells.reshape(len(cells), -1)


def _centres(size: int, count: int) -> Floats:
    return (np.arange(count) + 0.5) * size / count - 0.5


def _windows(centres: Floats, positions: Floats, sigma: float) -> Floats:
    weights = np.exp(-0.5 * ((centres[:, None] - positions) / sigma) ** 2)
    weights[weights < 1e-6] = 0  # denormal floats are very slow
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _blur(sigma: float) -> tuple[Floats, Floats]:
    """Return the matrices A and B for which A @ image @ B is a Gaussian blur."""
    down, across = (_windows(_centres(n, n), _centres(n, n), sigma) for n in (_HEIGHT, _WIDTH))
    return down, across.T.copy()


def _pool(samples: tuple[int, int]) -> tuple[Floats, Floats]:
    """Return the matrices A and B for which A @ values @ B pools a grid of `samples` into the cells."""
    down, across = (
        _windows(_centres(size, cells), _centres(size, count), _POOLING_SIGMA * size / cells)
        for size, cells, count in zip((_HEIGHT, _WIDTH), _GRID, samples, strict=True)
    )
    return down, across.T.copy()


def _gabor_bank() -> tuple[Floats, np.ndarray, Ints]:
    """Return the horizontal filters, the vertical filters, and each orientation's index in their output.

    Angles a and 180 - a share a horizontal filter, and have conjugate vertical filters.
    """

    def wave(size: int, count: int, wavelength: float, frequency: float) -> np.ndarray:
        offsets = np.arange(size) - _centres(size, count)[:, None]
        envelope = np.exp(-0.5 * (offsets / (_ENVELOPE_SIGMA * wavelength)) ** 2)
        envelope[envelope < 1e-6] = 0
        return envelope / wavelength * np.exp(2j * np.pi * frequency / wavelength * offsets)

    across, down, order = [], [], []
    quarter = _ORIENTATIONS // 2
    for scale, wavelength in enumerate(_WAVELENGTHS):
        for angle in np.arange(quarter + 1) * np.pi / _ORIENTATIONS:
            across.append(wave(_WIDTH, _SAMPLES[1], wavelength, np.cos(angle)))
            vertical = wave(_HEIGHT, _SAMPLES[0], wavelength, np.sin(angle))
            down.append(np.vstack([vertical, vertical.conj()]))
        order += [
            2 * (scale * (quarter + 1) + min(step, _ORIENTATIONS - step)) + (step > quarter)
            for step in range(_ORIENTATIONS)
        ]
    interleaved = np.ascontiguousarray(np.vstack(across).T, np.complex64).view(np.float32)
    return interleaved, np.array(down, np.complex64), np.array(order)


def _cell_weights() -> Floats:
    down, across = ((_centres(2, cells) - 0.5) ** 2 for cells in _GRID)
    return np.exp(-_EDGE_FADE * (down[:, None] + across)).astype(np.float32).ravel()


def _mirror_permutation() -> Ints:
    """Return the index to which each element of a vector moves when the image is flipped left to right."""
    index = np.arange(DIMENSION).reshape(-1, _ORIENTATIONS, *_GRID)[..., ::-1]
    steps = np.arange(_ORIENTATIONS)
    gabor = index[:-1, -steps % _ORIENTATIONS]
    gradient = index[-1:, (_ORIENTATIONS // 2 - steps) % _ORIENTATIONS]
    return np.concatenate([gabor, gradient]).ravel()


_GAMMA_TABLE = ((np.arange(4 * 255 + 1) / 4 + 1) ** _GAMMA).astype(np.float32)  # by the sum of 2x2 pixels
_FINE, _COARSE, _LOCAL = _blur(_FINE_SIGMA), _blur(_COARSE_SIGMA), _blur(_CONTRAST_SIGMA)
_GABOR_ACROSS, _GABOR_DOWN, _GABOR_ORDER = _gabor_bank()
_SAMPLE_POOL = np.kron(_pool(_SAMPLES)[0].T, _pool(_SAMPLES)[1])
_PIXEL_POOL = _pool((_HEIGHT, _WIDTH))
_SLOPE = (
    np.gradient(np.eye(_HEIGHT, dtype=np.float32), axis=0),
    np.gradient(np.eye(_WIDTH, dtype=np.float32), axis=1),
)
_ANGLES = np.arange(_ORIENTATIONS) * 2 * np.pi / _ORIENTATIONS
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_IS_GABOR = np.arange(DIMENSION // _CELLS) < len(_WAVELENGTHS) * _ORIENTATIONS
_SAME_KIND = np.equal.outer(_IS_GABOR, _IS_GABOR).astype(np.float32)
_CENTRING = np.eye(len(_SAME_KIND), dtype=np.float32) - _SAME_KIND / _SAME_KIND.sum(axis=0)
_SHARES = np.where(_IS_GABOR, _GABOR_SHARE, 1 - _GABOR_SHARE).astype(np.float32)[:, None]
_CELL_WEIGHTS = _cell_weights()
_MIRRORED = _mirror_permutation()
_MIRROR_GAIN = np.float32((1 - _ASYMMETRY_WEIGHT) / (1 + _ASYMMETRY_WEIGHT))
