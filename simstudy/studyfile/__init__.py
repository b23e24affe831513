"""From a YAML file or a dict to a checked `Study`. `loader` leads through these steps.

`yamlfile` gives `nodes`, which know their line, and `schema` checks the settings. The `resolver`
finds each function, and holds its parameters to its `signatures`. `grid` makes the scenarios, and
`checks` tests the whole.
"""
