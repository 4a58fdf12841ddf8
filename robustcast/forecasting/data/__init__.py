"""Tables as dense arrays, with the calendar and the values that are not to be trusted."""
