"""Devices, files, the terminal and imports. Nothing here knows of the paper."""
