"""What a runner tells its supervisor. It sends marshalled lists of tuples, behind their length."""

import struct

# The first item of a message says what the others are.
STEP = 0  # The fields of the Step that is beginning.
ROW = 1  # A PackedRow.
TIMED = 2  # A scenario, the rows just made of it, and the seconds that they took.
LOADING = 3  # Whether code is now being imported or compiled.
DONE = 4  # The request's result, and the text of its error or None.

LENGTH = struct.Struct("<I")
# A site's start-up code may print before the runner has taken its pipes for itself.
GREETING = b"simstudy runner\n"
# It follows a request's last output, which travels by another pipe than the messages.
END_OF_OUTPUT = b"\0simstudy\0"
