"""One module for each kind of fact that the agent measures."""
