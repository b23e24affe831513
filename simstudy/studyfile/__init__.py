"""From YAML or a dict to a checked `Study`."""
