"""Runs on disk: storing one, training one, scheduling many, and using what they trained."""
