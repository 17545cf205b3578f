"""Replacements for modules that have left the standard library, found under their old names."""
