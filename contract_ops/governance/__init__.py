"""Write, lint, gate and audit contracts."""
