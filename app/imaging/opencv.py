"""OpenCV. Import it inside functions: a service of crops never pays for it.

Its threads and its log belong to the whole process, so only the server and the commands set them.
"""

import cv2

__all__ = ["cv2"]
