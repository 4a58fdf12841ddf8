"""What the way in which rows arrive does to them: early, in pieces, twice or by a wrong clock."""
