"""Answers whether a change to a workload stopped its failures."""
