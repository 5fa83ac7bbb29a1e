"""History: reports, profiles, incidents and the outbox, in one database."""
