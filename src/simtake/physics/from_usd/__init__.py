"""UsdPhysics into MuJoCo, and the way back from such a model to the user's own prims.

Nothing is imported here: `builder` needs SciPy, which a recording of another kind of model should not wait for.
"""
