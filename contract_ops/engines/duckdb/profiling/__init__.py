"""Profile each field's values for drift detection."""
