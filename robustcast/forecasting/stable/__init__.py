"""The stable model: seasons, calendar and effects, fitted with no lags of the target."""
