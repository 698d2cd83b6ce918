"""Tables, figures and the words around them. Nothing here knows a model."""
