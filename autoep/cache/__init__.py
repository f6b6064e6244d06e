"""The cache folder: the keys that name its entries, keeping them sound, and listing and clearing them."""
