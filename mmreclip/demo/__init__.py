"""A toy problem that needs no download: synthetic street scenes and a tiny GLIP."""
