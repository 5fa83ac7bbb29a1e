"""One detector for each known cause of drift."""
