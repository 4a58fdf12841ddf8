"""Reading a source's files, whole or only where they changed."""
