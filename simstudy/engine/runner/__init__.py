"""The child process in which all of a study's code runs, and its supervision."""
