"""The stages that every source is built on: listing its entries, and then indexing their files."""
