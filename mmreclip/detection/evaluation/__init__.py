"""Average precision, and predictions as files."""
