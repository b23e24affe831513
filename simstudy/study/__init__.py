"""From a study file to a checked `Study`: scenarios, and the functions that they name."""
