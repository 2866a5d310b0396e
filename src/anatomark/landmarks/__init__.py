"""Locating the anatomy, detecting candidates for each landmark and choosing among them."""
