"""Scoring back ends: the models and programs that can be a victim."""
