"""What a finished study takes of the driver's memory and of the disk.

benchmarks/scale.py holds these estimates against real folders.
"""

from simstudy.model.outline import Outline

# The libraries, and the pieces of rows that are in memory at once.
BASE_BYTES = 600e6
BYTES_FOR_A_ROW_OF_A_CELL = 50
BYTES_FOR_A_LINE_OF_THE_SUMMARY = 2000
# A row is both in the store and in replications.parquet.
DISK_BYTES_FOR_A_ROW, DISK_BYTES_FOR_A_NUMBER = 28, 16
REPORT_BYTES = 3e6


def memory(outline: Outline, width: int) -> float:
    n_cells = len(outline.scenarios) * len(outline.methods)
    largest_cell = outline.most_replications * BYTES_FOR_A_ROW_OF_A_CELL
    return BASE_BYTES + largest_cell + n_cells * width * BYTES_FOR_A_LINE_OF_THE_SUMMARY


def disk(outline: Outline, width: int, estimate_bytes: float) -> float:
    row = DISK_BYTES_FOR_A_ROW + width * DISK_BYTES_FOR_A_NUMBER + estimate_bytes
    return REPORT_BYTES + outline.most_rows * row
