"""How well a model does on people that it has not seen."""
