"""The models that are not the paper's, and the table that picks them."""
