"""Tables, figures and pages, made from an `Analysis` and with none of the user's code.

`outputs` lists and writes a folder's files, so a new one is added there. `tables` and `figures`
read the long table and share a `layout`. `remarks` and `gaps` say what the numbers leave out.
"""
