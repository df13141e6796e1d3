"""The op table, the registries of user code, and the one dispatch point."""
