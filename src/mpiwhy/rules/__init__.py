"""The rules. Each is one module with a `NAME`, a `find` function, and its page as its docstring."""
