"""A graph to hints and predictions: `hints` derives each trait, `placement` predicts, and `model` joins them."""
