"""Forecasts a node's eviction and a container's OOM kill, and scores each forecast. No I/O and no clock."""
