"""The pipeline, its prediction, and its file."""
