"""What every unit is built from: the event queue, lists, batches and logs."""
