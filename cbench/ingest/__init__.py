"""Builds datasets from logs and embeddings, and validates them."""
