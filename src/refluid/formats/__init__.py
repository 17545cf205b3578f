"""Fluid's files: bytes to descriptions and values, and back.

Every reader treats its input as untrusted data, and every writer is all or nothing.
"""
