"""File, path and image I/O, split selection, progress and drawing."""
