"""Sequential tests for a change: running means, one whitening and one CUSUM."""
