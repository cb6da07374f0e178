"""Whether an exported combination still does what it did."""
