"""Classification datasets and the feature cache."""
