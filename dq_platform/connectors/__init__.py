"""Clients for outside systems: databases, queues, alert channels, AWS services and logs."""
