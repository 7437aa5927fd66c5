"""What `augment=` selects. The choices in conf/augment are settings of one class."""
