"""Generating and checking a leaderboard."""
