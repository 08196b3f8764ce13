"""Fitting a model for deployment, and querying a saved model."""
