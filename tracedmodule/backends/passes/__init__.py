"""Passes from one `Program` to another, and the analyses that they share. None changes the program that it is given."""
