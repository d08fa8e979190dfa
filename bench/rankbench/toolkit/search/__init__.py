"""The building blocks of search attacks."""
