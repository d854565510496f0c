"""`optimizer=muon`."""
