"""The checks: each reads the new looks of a forecast log, and gives alarms."""
