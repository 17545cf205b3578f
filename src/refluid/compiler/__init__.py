"""From a block of a program to an optimised graph. `pipeline.py` lists the passes."""
