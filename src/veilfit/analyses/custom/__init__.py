"""Models of one's own: an installed plug-in in a study, or plain functions in a rehearsal."""
