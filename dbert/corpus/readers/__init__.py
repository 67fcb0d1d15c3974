"""Files to records: a reader for each container. None knows what a record means."""
