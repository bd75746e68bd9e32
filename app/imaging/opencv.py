"""OpenCV. Import it from here, and inside functions: a service of crops never pays for it.

While `cv2` loads, it puts another module under its own name for a moment, and a second thread may get that one.
Threads that import this module wait for the first to finish.
"""

import cv2
from cv2.data import haarcascades

__all__ = ["cv2", "haarcascades"]
