"""`simtake run`: recording a program that has never heard of simtake."""
