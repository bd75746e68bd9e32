"""kernelface: self-hosted face recognition with kernel methods. docs/library.md shows all that is public."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import KernelfaceError

if TYPE_CHECKING:
    from .evaluation.dataset import load_orl
    from .evaluation.library import evaluate
    from .gallery.recogniser import Answer, Enrolment, Recogniser, Visit
else:
    _MODULES = {
        "Answer": "gallery.recogniser",
        "Enrolment": "gallery.recogniser",
        "Recogniser": "gallery.recogniser",
        "evaluate": "evaluation.library",
        "load_orl": "evaluation.dataset",
        "Visit": "gallery.recogniser",
    }

    def __getattr__(name):
        """Loaded on first use, because every command imports this package, and most need no NumPy."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__():
        return __all__


__all__ = ["Answer", "Enrolment", "KernelfaceError", "Recogniser", "Visit", "evaluate", "load_orl"]
