"""A data platform that lets no bad data reach a reader."""
