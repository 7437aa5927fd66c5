"""An item's further streams, such as another camera, a table of numbers or its sound."""
