"""Reading and running the docs' code blocks. docs/contributing.md has the conventions."""
