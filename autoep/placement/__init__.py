"""Predicts which nodes a provider would take, and in how many partitions, without opening a session."""
