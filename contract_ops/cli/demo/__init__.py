"""The sample workspace that the `demo` command builds: three contracts, their data and a few days of history."""
