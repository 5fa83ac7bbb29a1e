"""Open data as SQL relations, with nothing converted or dropped on the way."""
