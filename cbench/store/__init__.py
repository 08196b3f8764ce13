"""Persistence of results and models."""
