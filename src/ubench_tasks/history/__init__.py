"""The database of recorded runs, and the comparisons, leaderboards and health reports on it."""
