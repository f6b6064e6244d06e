"""Programs that keep the shipped data up to date."""
