"""Argument checks, keys and summaries, for every layer."""
