"""Frozen records of what is known: the model, the host and the workload."""
