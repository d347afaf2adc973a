"""Your own model or task: sweeps, their tables and their plots."""
