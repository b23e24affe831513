"""Reading folders of earlier formats. No other module knows what those looked like.

Everything that is read from a folder passes through one function here, which returns it in today's
form and leaves what is already in that form alone. So an old folder opens as it is, even read-only.
A command that writes to a folder first stores its old parts anew (`Folder.writing`).

Format 1 is that of release 0.1.0, and format 2 that of 0.2.0. `documents` upgrades the JSON files,
`parts` the rows, and `reporting` keeps the numbers that 0.2.0 reported for a folder.
"""
