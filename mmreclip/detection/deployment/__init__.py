"""Exporting a detector as one ONNX graph, from the image to its boxes."""
