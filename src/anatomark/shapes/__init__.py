"""Corresponding meshes, shape models, boundary costs and the fit that joins them."""
