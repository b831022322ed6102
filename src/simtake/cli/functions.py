"""A user's function, named on the command line."""

from simtake.core.functions import load_function as load_function
