"""Work of every kind on one cluster, while things break at random. See docs/testing.md."""
