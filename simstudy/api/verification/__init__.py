"""`verify`: holding a result folder against its own rows and its own copy of the code."""
