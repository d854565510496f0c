"""`data=hdf5`."""
