"""Where observations come from: a live cluster, a recording or a dump."""
