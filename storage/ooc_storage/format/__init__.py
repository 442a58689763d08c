"""The bytes on disk: chunks, parts, sorted tiles and the manifest."""
