"""Incidents laid out for people and handed over: what the terminal, the pages and the postmortems have in common."""
