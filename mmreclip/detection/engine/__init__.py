"""Config resolution, pseudo-labeling, target calibration and prediction."""
