"""The pointwise IR, and the groups and scans that are compiled to it.

An operator's reference kernel is run on symbolic tensors (`tensors.py`), which record scalar
expressions and stores (`statements.py`). `schedule.py` gathers the stores into loops, which a back
end turns into machine code.
"""
