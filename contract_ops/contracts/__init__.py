"""The contract model, and the reading and writing of its file formats."""
