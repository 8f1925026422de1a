"""Config resolution, pseudo-labeling, prediction and export."""
