"""The invariance tests that ICP runs on each subset of variables."""
