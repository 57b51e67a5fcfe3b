"""The reports for a terminal, one module for each command."""
