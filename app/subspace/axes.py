"""What every method returns: axes in feature space, as combinations of the training images."""

from dataclasses import dataclass

from ..arrays import Floats


@dataclass(frozen=True, eq=False)
class Axes:
    coefficients: Floats  # (N, d)
    origin: Floats  # (d,)

    @property
    def dimension(self) -> int:
        return self.coefficients.shape[1]

    def project(self, kernel_rows: Floats) -> Floats:
        """Map (p, N) kernel rows to (p, d) coordinates."""
        return kernel_rows.astype(self.coefficients.dtype, copy=False) @ self.coefficients - self.origin

    def then(self, directions: Floats) -> "Axes":
        """These axes followed by a (d, e) linear map."""
        return Axes(self.coefficients @ directions, self.origin @ directions)
