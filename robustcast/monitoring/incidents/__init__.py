"""From alarms to incidents: when one opens, pages and closes, and what it says."""
