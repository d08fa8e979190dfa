"""Replaying and rerunning results."""
