"""Series of what a node has left and of what its pods use."""
