"""Shows results: a module or a folder for each format. Nothing here judges a run."""
