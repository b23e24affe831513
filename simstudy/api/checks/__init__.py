"""Checking a user's code by running it: before its rows are reused, and before it is trusted."""
