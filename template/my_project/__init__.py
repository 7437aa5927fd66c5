"""Each folder here has the classes of one folder of conf/, in files of the same names."""
