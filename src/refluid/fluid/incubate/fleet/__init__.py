"""Training static programs on several ranks."""
