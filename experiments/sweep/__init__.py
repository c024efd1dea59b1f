"""Seeds × a grid in compiled batches, on any number of devices and hosts."""
