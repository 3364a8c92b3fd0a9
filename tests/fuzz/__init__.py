"""`make fuzz`: random statements, compared with heap. docs/pushdown.md says what they cover."""
