"""What protocols are built on: the node, its mailbox and its rounds, and rings, graphs and stars."""
