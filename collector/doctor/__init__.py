"""Finds out whether `inquest run` would work with given flags, and changes nothing."""
