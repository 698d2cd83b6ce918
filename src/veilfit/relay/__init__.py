"""A server that holds envelopes for parties who can only dial out. It never looks inside one."""
