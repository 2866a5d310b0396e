"""Sparse coding and dictionary learning. Rows are signals, and atoms."""

from anatomark.sparse.learning import ksvd
from anatomark.sparse.pursuit import Dictionary, SparseCode, omp

__all__ = ["Dictionary", "SparseCode", "ksvd", "omp"]
