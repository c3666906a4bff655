"""The rules: pure functions that claim no more than the evidence shows. One module explains each category."""
