"""Example plug-ins for veilfit. docs/write-a-model.md explains them."""
