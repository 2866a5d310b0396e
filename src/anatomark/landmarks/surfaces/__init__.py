"""Landmarks on surface scans: templates find the pose, size and side, and the stages for scans do the rest."""
