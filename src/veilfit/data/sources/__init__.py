"""One reader for each kind of source. Each gives frames under the source's own headers."""
