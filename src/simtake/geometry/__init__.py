"""Poses, transforms, meshes, primitives and convex hulls, in metres. `transforms` states the conventions.

`transforms`, `pose`, `mesh` and `primitives` need only NumPy. `convex` imports SciPy, and `mesh_files` trimesh.
"""
