"""Verdicts for alerting pipelines: what is told to whom and when, the outbox, and its delivery."""
