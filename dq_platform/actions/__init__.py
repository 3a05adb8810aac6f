"""What people do to versions, rules and tables. Each act is checked against the teams, and audited."""
