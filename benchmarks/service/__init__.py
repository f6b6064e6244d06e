"""A model behind FastAPI, under several set-ups."""
