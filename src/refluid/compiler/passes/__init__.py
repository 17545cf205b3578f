"""The passes. Each is a function that changes one graph in place."""
