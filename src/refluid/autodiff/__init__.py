"""Reverse-mode differentiation, for programs, plans and the imperative tape alike."""
