"""Reading what older releases, and MegEngine, wrote."""
