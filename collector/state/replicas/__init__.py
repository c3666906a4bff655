"""Counts a workload's ready and desired replicas over time, while it has an incident. Times are in whole seconds."""
