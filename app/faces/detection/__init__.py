"""Find faces: with YuNet, or with OpenCV's cascades where there are no networks."""
