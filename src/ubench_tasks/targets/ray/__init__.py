"""A local model on a Ray cluster."""
