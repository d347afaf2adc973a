"""Retired code that released names still reach, through `names.toml`. It is frozen."""
