"""The rewrites. Importing one registers it."""

from refluid.runtime.passes import dense, folding, mobile, recurrences, sequences
