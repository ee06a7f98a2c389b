"""A start-up profile for bluesky-queueserver, as docs/how-to/queue-server.md describes it."""
