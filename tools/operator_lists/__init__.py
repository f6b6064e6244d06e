"""Generates the tables in rules/operators/registry."""
