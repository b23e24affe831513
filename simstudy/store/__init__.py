"""A result folder: its rows, what study they belong to, and how they were made."""
