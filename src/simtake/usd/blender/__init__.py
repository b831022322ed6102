"""Adapting a baked file to Blender's importer."""
