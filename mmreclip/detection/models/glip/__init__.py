"""GLIP under the tensor names of the model zoo."""
