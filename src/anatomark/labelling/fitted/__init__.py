"""The labeller that fits each structure's shape model, and may refine each fit with networks of its own."""
