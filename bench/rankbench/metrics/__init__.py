"""Ranks and gain, ranking quality, similarity and statistics."""
