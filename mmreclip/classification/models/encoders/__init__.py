"""Image-text encoders."""
