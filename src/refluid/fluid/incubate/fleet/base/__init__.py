"""Roles and file systems."""
