"""The launchers: how each is recognised, and how its line is read, edited and predicted."""
