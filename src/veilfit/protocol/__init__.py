"""The parties. Site and Coordinator take bytes and return bytes; nothing here does I/O."""
