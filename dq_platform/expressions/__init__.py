"""One expression tree, whose meaning is fixed here so that every engine gives the same answer."""
