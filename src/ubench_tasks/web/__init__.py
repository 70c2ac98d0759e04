"""`ubench serve`: pages on the history, an editor for benchmarks, and the REST routes of Litmus."""
