"""`extract`, and the guards of the part that it cuts out."""
