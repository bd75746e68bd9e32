"""Find the faces of a picture, align them and judge their quality."""
