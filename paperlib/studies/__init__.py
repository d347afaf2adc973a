"""Measurements beyond the paper. Nothing in the core imports them."""
