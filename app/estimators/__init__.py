"""The kernel methods as scikit-learn estimators, for any feature matrix. Each starts from its recipe's defaults."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError(
        'kernelface.estimators needs scikit-learn. Install the extra `sklearn`, as in pip install ".[sklearn]".',
        name="sklearn",
    )

from .methods import FullSpaceKFDA, IndividualKLDA, KernelFisher, KernelLDA, KernelPCA

__all__ = ["FullSpaceKFDA", "IndividualKLDA", "KernelFisher", "KernelLDA", "KernelPCA"]
