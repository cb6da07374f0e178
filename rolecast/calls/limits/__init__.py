"""When a call may be sent: the cap on spend, and providers' rate limits."""
