"""Statistics that are valid for small and clustered samples."""
