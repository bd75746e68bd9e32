"""Decode images, then detect, align and assess faces.

Import `cv2` from here. It loads OpenCV on first use, so a gallery of crops never pays for it.
"""

from threading import Lock
from typing import TYPE_CHECKING, Any

__all__ = ["cv2"]


class _LazyOpenCV:
    # While `cv2` loads, it briefly puts another module under its own name, which a second thread could receive.
    _importing = Lock()

    def __getattr__(self, name: str) -> Any:
        with self._importing:
            import cv2
        return getattr(cv2, name)


if TYPE_CHECKING:
    import cv2.data
else:
    cv2 = _LazyOpenCV()
