"""File formats, data sets and their check, and the model file."""
