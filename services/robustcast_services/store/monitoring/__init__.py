"""What the monitor reads and writes: its queue, risk, incidents and messages."""
