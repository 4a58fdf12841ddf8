"""What planners ask of the store, for the commands and the API alike. Nothing here writes."""
