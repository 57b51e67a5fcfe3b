"""Starts the user's command and stays with it to its end."""
