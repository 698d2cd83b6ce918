"""What a party keeps on disk: one SQLite file, written before anything is sent."""
