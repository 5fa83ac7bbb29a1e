"""One detector for each known cause of drift. `diagnosis` lists them in the order in which they are tried."""
