"""URDF files into MuJoCo."""
