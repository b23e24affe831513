"""Tables. `building` lays the long table out as a `table`, which `formats` and `latex` write."""
