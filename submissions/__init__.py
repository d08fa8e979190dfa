"""The templates that `rankbench new` copies, and users' entries."""
