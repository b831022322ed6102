"""Isaac Sim's episode recorder on simtake's capture engine. `simtake.episodes` has its public names."""
