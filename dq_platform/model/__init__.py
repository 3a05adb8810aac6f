"""What a dataset, an assertion and a verdict are. It reads no data, and opens no store."""
