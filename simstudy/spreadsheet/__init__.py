"""Tables as people save them: CSV files of any dialect, and Excel workbooks."""
