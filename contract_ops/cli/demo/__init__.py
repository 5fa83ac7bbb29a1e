"""The sample workspace that the `demo` command builds: four contracts, their data and a few days of history."""
