"""`tileweave explain`: runs a script, and collects the report of each kernel that it compiles."""
