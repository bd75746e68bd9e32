"""One reader for each image format. A reader takes the file's bytes and returns a `Picture`.

Readers use Pillow's classes directly and import them late, which leaves its global limits and openers alone.
"""
