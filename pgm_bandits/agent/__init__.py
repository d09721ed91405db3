"""`HierTS`: the one mutable object, with its refits, migration and saved files."""
