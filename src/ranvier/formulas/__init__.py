"""The mathematics, written once: expressions, and the activations, losses and rules made of them."""
