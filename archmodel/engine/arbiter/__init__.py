"""Which traffic class enters a channel's bank queues, and what sets the threshold."""
