"""Threads, processes, clusters, compiling, errors, and the registry of stored classes."""
