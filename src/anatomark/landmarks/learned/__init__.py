"""The default landmark stages: networks whose probes vote for the anatomy, and then for each landmark."""
