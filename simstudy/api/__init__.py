"""The public functions and `Results`. Each checks its options and calls the packages below."""
