"""Reading and writing files: text, CSV, JSON, HDF5 and users' Python, and safe output."""
