"""The soak test: many clients for a long time, with every result checked."""
