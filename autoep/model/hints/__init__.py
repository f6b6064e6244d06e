"""Traits of a model, derived from its graph. No file name, hash or exact size plays any part."""
