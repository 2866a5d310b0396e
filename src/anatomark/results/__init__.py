"""The folder of predictions: what is written there, and what keeps it from being lost or mixed up."""
