"""Regularised kernel Fisher analysis: exact in its regression form, and approximated on Nyström centres.

The regression form is A = (K + ridge I)^-1 Y, with one-hot Y. Its outputs span the same space as the Fisher
discriminants. One triangular factorisation replaces the eigenproblems, and the fit is defined even for one person, or
for one image of each person.

G = (K + ridge I)^-1 is held as U U', where U is the upper-triangular inverse of the Cholesky factor. New images only
add columns to U, so a full fit is the same bordered update, repeated from an empty gallery.
"""

from dataclasses import dataclass, field

import numpy as np

from ..arrays import Floats, Ints
from .feature_space import Axes, groups_by_size, scatter

BLOCK = 192  # images per update: enough for BLAS to run at full speed


@dataclass(frozen=True, eq=False)
class FisherFit:
    """An exact fit. `FisherFit(ridge)` is empty, and labels must be numbered in order of first appearance."""

    ridge: float
    labels: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    coefficients: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # A (N, C)
    panels: tuple[Floats, ...] = ()  # blocks of U's columns, each without the zeros below the diagonal
    person_blocks: tuple[Floats, ...] = ()  # G[g, g] for the images g of each person

    def extended(self, kernel_rows: Floats, new_labels: Ints) -> "FisherFit":
        """Add b images in O(N^2 b), given their (b, N + b) kernel values with the old images and themselves.

        The work is done in the precision of `kernel_rows`.
        """
        old = len(self.labels)
        labels = np.concatenate([self.labels, new_labels])
        panel = self._next_panel(kernel_rows)

        counts = np.bincount(labels)
        sums = np.empty((len(counts), len(new_labels)), panel.dtype)
        blocks = [*self.person_blocks, *[np.zeros((0, 0))] * (len(counts) - len(self.person_blocks))]
        for people, rows in groups_by_size(labels):
            parts = panel[rows]
            sums[people] = parts.sum(axis=1)
            for person, block in zip(people.tolist(), parts @ parts.mT, strict=True):
                known = len(blocks[person])
                block[:known, :known] += blocks[person]
                blocks[person] = block

        coefficients = panel @ sums.T
        coefficients[:old, : self.coefficients.shape[1]] += self.coefficients
        return FisherFit(self.ridge, labels, coefficients, _append_panel(self.panels, panel), tuple(blocks))

    def _next_panel(self, kernel_rows: Floats) -> Floats:
        """Return the (N + b, b) new columns of U, from the Schur complement of the old images' block."""
        old = len(self.labels)
        cross = kernel_rows[:, :old]
        solved = np.zeros_like(cross)  # (G k)'
        schur = kernel_rows[:, old:] + self.ridge * np.eye(len(kernel_rows))
        for panel in self.panels:
            half = cross[:, : len(panel)] @ panel
            solved[:, : len(panel)] += half @ panel.T
            schur -= half @ half.T
        corner = np.linalg.inv(np.linalg.cholesky(schur)).T.astype(cross.dtype)
        return np.vstack([solved.T @ -corner, corner])

    def held_out_outputs(self) -> tuple[Floats, Floats]:
        """Return the (N, C) outputs for each image from a fit without that image, and from a fit without its person.

        No refit is needed: for a held-out group g they are Y[g] - G[g, g]^-1 A[g].
        """
        coefficients = self.coefficients.astype(np.float32, copy=False)
        without_person = np.empty_like(coefficients)
        diagonal = np.empty(len(self.labels), np.float32)
        for people, rows in groups_by_size(self.labels):
            blocks = np.array([self.person_blocks[person] for person in people.tolist()], np.float64)
            diagonal[rows] = blocks.diagonal(axis1=1, axis2=2)
            without_person[rows] = np.linalg.inv(-blocks).astype(np.float32) @ coefficients[rows]
        without_image = coefficients / -diagonal[:, None]
        own = np.arange(len(self.labels)), self.labels
        without_image[own] += 1
        without_person[own] = 0
        return without_image, without_person


def ridge_for_indefinite(gram: Floats, ridge: float) -> float:
    """Raise the ridge to outweigh any negative eigenvalue, which a kernel such as the sigmoid can have."""
    return ridge - min(0.0, float(np.linalg.eigvalsh(gram)[0]))


def training_outputs(coefficients: Floats, labels: Ints, ridge: float) -> Floats:
    """Return K A, which equals Y - ridge A."""
    outputs = coefficients * -ridge
    outputs[np.arange(len(labels)), labels] += 1
    return outputs


def _append_panel(panels: tuple[Floats, ...], panel: Floats) -> tuple[Floats, ...]:
    """Join narrow panels, so that enrolling one image at a time does not leave one panel for each."""
    if not panels or panels[-1].shape[1] + panel.shape[1] > BLOCK:
        return (*panels, panel)
    padded = np.pad(panels[-1], ((0, panel.shape[1]), (0, 0)))
    return (*panels[:-1], np.hstack([padded, panel]))


def fit_nystrom_fisher(kernel_rows: Floats, labels: Ints, centre_gram: Floats, ridge: float, dimension: int) -> Axes:
    """Fit at most min(`dimension`, C - 1) axes that are combinations of m Nyström centres, in O(N m^2 + m^3).

    `kernel_rows` is (N, m) float32. With f(x) the kernel values between x and the centres, an axis is w'f(x), and its
    squared length in feature space is w'L w for the centres' Gram matrix L. The axes maximise
    w'St w / w'(Sw + ridge L)w. The total scatter St gives the same directions as Sb, and still ranks them when
    everyone has a single image.
    """
    within, between = scatter(kernel_rows, labels)
    total = within + between.T @ between
    values, vectors = np.linalg.eigh(within + ridge * centre_gram)
    # Drop directions below float32's rounding error, and the sigmoid kernel's negative directions.
    kept = values > 1e-7 * values[-1]
    whitening = vectors[:, kept] / np.sqrt(values[kept])
    _, directions = np.linalg.eigh(whitening.T @ total @ whitening)
    coefficients = whitening @ directions[:, ::-1][:, : min(dimension, len(between) - 1)]
    origin = kernel_rows.mean(axis=0, dtype=np.float64) @ coefficients
    return Axes(coefficients.astype(np.float32), origin.astype(np.float32))
