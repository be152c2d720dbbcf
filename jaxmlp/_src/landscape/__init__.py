"""Symmetries, optima and what lies between them."""
