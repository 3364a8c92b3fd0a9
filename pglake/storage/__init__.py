"""From a URL to bytes."""
