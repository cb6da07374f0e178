"""What may be claimed from the scores. It does no I/O, and may not know how they were come by."""
