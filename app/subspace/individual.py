"""Remove the common face and keep each image's individual difference. Kernel LDA follows.

Ma Jiajun, "Kernel Linear Discriminant Analysis for Individual Face Differences", Journal of Shangluo
University 30(2), 2016, pp. 10-14.

The paper factors the centred images as X0 P = QR, and keeps the first r = rank(X0) columns Qr. With
H = Qr Qr', the common face (I - H)x is the same for every training image, and Hx has coordinates Qr'x.

Departure: Qr has a row for each pixel, so it is never formed. The pivoted Cholesky factor of X0'X0 is the
same R, and Qr = X0 P R^-1 is a combination of the training images, like every other set of axes here.
"""

import numpy as np

from ..arrays import Floats


def individual_basis(dots: Floats) -> Floats:
    """From the (N, N) dot products of the training images X, the (N, r) matrix W with Qr = X W.

    The coordinates Qr'x of any image are then its dot products with the training images, times W.
    """
    from scipy.linalg.lapack import dpstrf, dtrtri  # SciPy is slow to import, and only this method needs it

    means = dots.mean(axis=0)
    centred = dots - means - means[:, None] + means.mean()
    tolerance = 1e-12 * np.trace(dots)
    if centred.diagonal().max() <= tolerance:  # LAPACK does not test its first pivot against the tolerance
        return np.zeros((len(dots), 0))
    factor, pivots, rank, _ = dpstrf(centred, tol=tolerance)
    basis = np.zeros((len(dots), rank))
    basis[pivots[:rank] - 1], _ = dtrtri(np.triu(factor[:rank, :rank]))
    return basis - basis.mean(axis=0)
