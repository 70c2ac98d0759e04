"""The built-in benchmarks."""
