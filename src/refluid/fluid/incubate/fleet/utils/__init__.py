"""Helpers for the scripts of a cluster."""
