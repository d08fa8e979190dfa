"""Statistics over several results."""
