"""A model file to hints: `reading` gives the graph, `hints` derives each trait, `analysis` ties them together."""
