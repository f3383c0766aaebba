"""From files and named data sets to arrays, a schema and a price list."""
