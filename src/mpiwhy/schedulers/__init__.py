"""The schedulers: how an allocation is recognised, and what its variables tell."""
