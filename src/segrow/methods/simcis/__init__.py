"""SimCIS, which keeps a query network's old classes with stored queries, and its extensions."""
