"""Figures. `contents` chooses them and their numbers, `plots` draws one, and `files` saves them.

All modules but `contents` and `files` load Matplotlib, so import them only when they are needed.
"""
