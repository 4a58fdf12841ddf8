"""The running parts of robustcast, thin over the library."""
