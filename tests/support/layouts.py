"""Folder layouts, as each path with its owner. The server and the console must read them alike."""

LAYOUTS = [
    {"s1/1.pgm": "s1"},
    {"a/b/s1/1.pgm": "s1", "a/b/s2/1.JPG": "s2"},
    {"faces/s1/1": "s1", "faces/s2/1": "s2"},
    {"faces/s1/1.pgm": "s1", "faces/s2/1.pgm": "s2", "faces/s2/2": "s2", "faces/logo.png": None, "top.png": None},
    {"faces/s1/1.pgm": "s1", "faces/s2/1.pgm": "s2", "docs/consent.pdf": None, "docs/old/consent.pdf": None},
    {"faces/s1/1.pgm": "s1", "faces/list.csv": None, "faces/list.xlsx": None},
    {"s1/1.pgm": "s1", "s1/old/2.pgm": None, "s1/old/3.pgm": None},
    {"s1/1.pgm": "s1", "staff/s2/1.pgm": None},
]
