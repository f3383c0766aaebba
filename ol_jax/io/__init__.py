"""Reading tables and price lists from files and data frames."""
