"""Raw cells to typed rows on a time grid."""
