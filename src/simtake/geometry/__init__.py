"""Poses, transforms, meshes, primitives and convex hulls, in one convention."""
