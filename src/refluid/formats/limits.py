"""What a file may declare. Each limit lies far above anything in a real model."""

MAX_PROGRAM_BYTES = 256 * 2**20
MAX_BLOCK_DEPTH = 32
MAX_RANK = 32
MAX_LOD_LEVELS = 32
MAX_PICKLE_DEPTH = 32
MAX_ARRAY_LENGTH = 2**24
