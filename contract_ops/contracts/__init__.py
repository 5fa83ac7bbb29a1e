"""The contract model, and the reading and writing of its file formats. Start at `model` and `loader`."""
