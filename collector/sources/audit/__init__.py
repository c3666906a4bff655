"""Reads the API server's audit log: its entries, the wrappings of cloud providers, and a file that still grows."""
