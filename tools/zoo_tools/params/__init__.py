"""`zoo import-params`."""
