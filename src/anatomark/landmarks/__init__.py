"""Placing landmarks.

`placing` runs the stages, through the interface in `detector` and the joint choice in `spatial`. The default stages
are in `learned`. The other modules are the detectors of Hanaoka et al.: `baseline`, `ensemble` and their parts.
"""
