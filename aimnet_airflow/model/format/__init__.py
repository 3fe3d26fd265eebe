"""How a model is stored, declared apart from the classes that it is made of."""
