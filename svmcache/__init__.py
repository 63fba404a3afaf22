"""Fast support vector machines."""
