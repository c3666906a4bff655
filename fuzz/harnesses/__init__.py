"""Each harness takes any bytes, and raises where the product does wrong by them."""
