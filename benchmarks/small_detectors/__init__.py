"""Small mmdet detectors on the demo's scenes."""
