"""Pinned downloads, the cache, lexicons and word vectors."""
