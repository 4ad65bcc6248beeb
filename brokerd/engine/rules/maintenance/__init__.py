"""Work that no transaction asks for, and an operator's repairs."""
