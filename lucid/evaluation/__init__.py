"""How well a model does on people that it was not fitted to."""
