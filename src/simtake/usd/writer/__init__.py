"""Takes as time-sampled USD: one file that stands alone, or a layer of overs and a root that stacks it."""
