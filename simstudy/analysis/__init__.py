"""From stored rows to what they say: summaries, differences, and the verdict."""
