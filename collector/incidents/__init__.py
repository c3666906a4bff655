"""From observations to bundles. Nothing here does I/O or reads a clock."""
