"""Documents, entities and errors."""
