"""An open store, filtered views of it, and the caches that are derived from it."""
