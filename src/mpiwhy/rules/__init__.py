"""The rules. Each is one module with a `RULE` (see base.py), and one line in registry.py."""
