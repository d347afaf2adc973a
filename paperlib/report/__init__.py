"""Stored runs in; tables, intervals, verdicts and figures out."""
