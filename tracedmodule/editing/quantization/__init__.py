"""`tm.quantize`: storing a model's weights in fewer bits."""
