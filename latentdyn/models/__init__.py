"""The kinds of model, each in a folder, with the interface that they share and the choice among them."""
