"""The record of a decision, and its explanation."""
