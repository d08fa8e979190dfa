"""The process that hosts an entry, and the harness's handle on it."""
