"""Reading a user's table: a file for each format, and then what its columns and cells mean."""
