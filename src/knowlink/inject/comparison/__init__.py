"""Does the knowledge help? Each method against its two controls."""
