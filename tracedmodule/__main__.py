"""`python -m tracedmodule`."""

from tracedmodule.cli import main

if __name__ == "__main__":
    main(prog_name="tracedmodule")
