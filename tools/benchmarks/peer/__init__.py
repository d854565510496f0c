"""One run of transformers: as its guides set it up, or with the tunings that `Trial.variant` names."""
