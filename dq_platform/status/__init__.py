"""Works out from the record which versions are served and what is still owed about each, and from that the state."""
