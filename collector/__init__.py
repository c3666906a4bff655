"""Inquest: a flight recorder and investigator for Kubernetes pod failures."""
