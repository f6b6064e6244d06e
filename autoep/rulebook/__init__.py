"""Rule files: what they can say, reading them, and matching their conditions."""
