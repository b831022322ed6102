"""Reading, writing and bundling OpenUSD stages."""
