"""Several files at once: which are variants of one model, which of those to use, and on which hosts."""
