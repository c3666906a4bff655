"""Small real programs, and the memory curves that they made."""
