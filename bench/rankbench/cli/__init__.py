"""Argument parsing. Each command is a module with `run_command`, and the module's docstring is the command's help."""
