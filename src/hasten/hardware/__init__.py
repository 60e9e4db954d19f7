"""What this machine has, found without importing a framework."""
