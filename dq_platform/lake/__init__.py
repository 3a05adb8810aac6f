"""Files on disk or S3: where they are, how they are listed, and the index of their keys."""
