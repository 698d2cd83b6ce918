"""The lead and the sites of a real study: the protocol, joined to a store and a mailbox."""
