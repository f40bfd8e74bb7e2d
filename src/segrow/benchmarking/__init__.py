"""Running a whole continual protocol: every step of every method."""
