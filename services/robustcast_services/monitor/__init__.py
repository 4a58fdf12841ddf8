"""Turns forward scores into stored risk, incidents and notifications."""
