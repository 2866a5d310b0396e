"""Symmetric diffeomorphic registration of two arrays."""

from anatomark.registration.demons import PUBLISHED, Registration, symmetric_demons
from anatomark.registration.fields import jacobian_determinant, warp

__all__ = ["PUBLISHED", "Registration", "jacobian_determinant", "symmetric_demons", "warp"]
