"""Users' files and frames as one tidy table on a time grid."""
