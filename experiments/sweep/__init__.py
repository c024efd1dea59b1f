"""Seeds × a grid as one compiled program, on any number of devices and hosts."""
