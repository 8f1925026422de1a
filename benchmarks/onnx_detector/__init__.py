"""An exported detector against the Python predictor."""
