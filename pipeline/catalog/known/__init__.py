"""What is known of a dataset's items from elsewhere, before it is loaded."""
