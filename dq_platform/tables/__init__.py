"""One class for each mode of table. It alone knows how to publish, retract, give rows and compact."""
