"""The life of a row: plan, export, purge, verify, restore."""
