"""Scripts that were written for parameter servers."""
