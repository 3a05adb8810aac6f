"""What leaves the platform: logs and metrics."""
