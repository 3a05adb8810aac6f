"""What keeps a project healthy over years: compaction, vacuum, backup and restore."""
