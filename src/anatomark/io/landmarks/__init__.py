"""Landmark files of other tools, to and from LPS millimetres."""

from anatomark.io.landmarks.conversion import convert
from anatomark.io.landmarks.files import read_cohort, read_landmarks, write_cohort, write_landmarks

__all__ = ["convert", "read_cohort", "read_landmarks", "write_cohort", "write_landmarks"]
