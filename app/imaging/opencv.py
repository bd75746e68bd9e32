"""OpenCV, set up for a server. Import it inside functions: a service of crops never pays for it."""

import cv2

__all__ = ["cv2"]

# Requests are the unit of parallelism; inner threads would only compete with them.
cv2.setNumThreads(1)
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
