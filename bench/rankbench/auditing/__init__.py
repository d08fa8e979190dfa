"""The audit of a user's ranker."""
