"""The vendors' shared libraries that a provider needs: which they are, where they are, and loading them."""
