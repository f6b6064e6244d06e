"""Model files to graphs. Weights are stepped over, never loaded."""
