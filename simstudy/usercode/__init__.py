"""Finding, shipping and fingerprinting a user's code."""
