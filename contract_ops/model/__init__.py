"""The values that pass between layers: measurements, results, profiles and incidents."""
