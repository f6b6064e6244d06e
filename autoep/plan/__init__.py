"""The result of `select`, and its stored form."""
