"""Long trials of the whole product, each one command."""
