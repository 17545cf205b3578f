"""Training static programs on several ranks. Only the collective mode is here."""
