"""Fuzzing of the parsers that Inquest has of its own. Only `engine` needs atheris."""
