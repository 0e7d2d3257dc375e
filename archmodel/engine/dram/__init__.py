"""The HBM controller and its devices. It knows requests, and nothing of who sent them."""
