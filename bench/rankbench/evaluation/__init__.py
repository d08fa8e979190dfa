"""Running an entry on a task."""
