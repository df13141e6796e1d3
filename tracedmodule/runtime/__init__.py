"""TracedModule, and all that runs one."""
