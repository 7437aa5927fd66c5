"""From a plan to a batch: read (through the cache), fill the fields, and hand over to the main process."""
