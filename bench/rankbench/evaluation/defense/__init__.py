"""The evaluation of a defense."""
