"""A model graph without its weights, and what can be worked out from it. Nothing here does I/O."""
