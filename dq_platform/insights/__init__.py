"""dbt models behind the gate, and the messages that are published from them."""
