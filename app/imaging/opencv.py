"""OpenCV. Import it from here, and inside functions, so that a gallery of crops never loads it.

While `cv2` loads, it briefly puts another module under its own name, which a second thread could receive. Threads that
import this module wait for the first import to finish.
"""

import cv2
from cv2.data import haarcascades

__all__ = ["cv2", "haarcascades"]
