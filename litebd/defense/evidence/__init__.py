"""What the guarded rule observes, and what it makes of it."""
