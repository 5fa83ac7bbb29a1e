"""Write a contract from observed data."""
