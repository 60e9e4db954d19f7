"""Pure functions over graphs."""
