"""The pure decision: model hints, host, workload and rules in, ranked candidates out."""
