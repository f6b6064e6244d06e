"""What a model is for. Unknown is a fine answer; a confident wrong one is not."""
