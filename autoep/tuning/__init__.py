"""Measuring the candidates on this machine, and keeping the winner as rules."""
