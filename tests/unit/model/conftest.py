def pytest_ignore_collect(collection_path):
    """pytest would pass over a folder of that name."""
    return False if collection_path.name == "build" else None
