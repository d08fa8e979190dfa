"""Tokenization, sentence splitting, edits, and the constraints on edits."""
