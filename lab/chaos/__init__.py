"""The fault campaign: known failures on a real API server, random faults, and a count of what Inquest kept."""
