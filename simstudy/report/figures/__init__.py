"""Figures. Its modules load Matplotlib and seaborn, so import them only when needed."""
