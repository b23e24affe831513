"""Figures. All but `contents` and `files` load Matplotlib, so import them only when needed."""
