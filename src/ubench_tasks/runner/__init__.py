"""Plans a run, generates its replies, aggregates its results and records it. See `run`."""
