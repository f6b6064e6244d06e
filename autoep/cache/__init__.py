"""The cache folder: the digests that key it, its entries, and listing and clearing them."""
